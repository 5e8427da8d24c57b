"""Makes an exported model fail on input that it would get wrong."""

import torch
from torch import Tensor, nn

__all__ = ["Guard"]


class Guard(nn.Module):
    """ONNX cannot raise an error, but reading past a table's end does, with the node's name."""

    zero: Tensor

    def __init__(self, message: str) -> None:
        super().__init__()
        self.message = message
        self.register_buffer("zero", torch.zeros(1))

    def forward(self, tensor: Tensor, allowed: Tensor) -> Tensor:
        """`tensor`, which nothing can use unless `allowed` is true."""
        return tensor + self.zero.index_select(0, 1 - allowed.long().view(1))
