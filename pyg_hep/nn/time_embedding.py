"""Embeds the diffusion time, and whatever else a network is conditioned on."""

import torch
from torch import Tensor, nn

from pyg_hep.nn.block import perceptron

__all__ = ["TimeEmbedding"]

_FREQUENCIES = 16


class TimeEmbedding(nn.Module):
    """A perceptron on Fourier features of `t` (B,) in [0, 1], beside `condition` (B, C)."""

    def __init__(self, condition_channels: int, width: int) -> None:
        super().__init__()
        self.mix = perceptron(2 * _FREQUENCIES + condition_channels, 2 * width, width)

    def condition_reader(self) -> tuple[nn.Module, int]:
        """The layer that reads `condition`, and the input at which that starts."""
        return self.mix[0], 2 * _FREQUENCIES

    def forward(self, t: Tensor, condition: Tensor) -> Tensor:
        """(B, width)."""
        frequency = torch.logspace(0, 2, _FREQUENCIES, dtype=t.dtype, device=t.device)
        angle = t.unsqueeze(1) * frequency
        return self.mix(torch.cat([angle.sin(), angle.cos(), condition], dim=1))
