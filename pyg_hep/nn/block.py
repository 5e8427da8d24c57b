"""The residual block around any attention layer."""

from typing import Any

from torch import Tensor, nn

from pyg_hep.ops.dense import Residual, in_turn
from pyg_hep.ops.linear import Linear

__all__ = ["Block", "Linear", "perceptron", "reset_children"]


def perceptron(
    in_channels: int, hidden_channels: int, out_channels: int, activation: type[nn.Module] = nn.GELU
) -> nn.Sequential:
    """Two linear layers around an activation."""
    return nn.Sequential(
        Linear(in_channels, hidden_channels), activation(), Linear(hidden_channels, out_channels)
    )


def reset_children(module: nn.Module) -> None:
    """Draw new weights for everything in `module`, looking inside plain containers."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_children(child)
        else:
            reset()


class Block(nn.Module):
    """An attention layer and a perceptron, each normalised first and added to its input."""

    def __init__(
        self,
        attention: nn.Module,
        width: int,
        expansion: int = 2,
        activation: type[nn.Module] = nn.GELU,
    ) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = attention
        self.project = Linear(width, width)
        self.perceptron_norm = nn.LayerNorm(width)
        self.perceptron = perceptron(width, expansion * width, width, activation)

    def forward(self, x: Tensor, *graph: Any) -> Tensor:
        """New features. `graph` is whatever the attention layer takes after `x`."""
        attended = self.attention(in_turn(x, self.attention_norm), *graph)
        return in_turn(attended, self.project, x, Residual((self.perceptron_norm, self.perceptron)))
