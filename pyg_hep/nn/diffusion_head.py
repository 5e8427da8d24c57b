"""Turns point features into a diffusion model's prediction."""

from torch import Tensor, nn

from pyg_hep.nn.block import reset_children

__all__ = ["DiffusionHead"]


class DiffusionHead(nn.Module):
    r"""A LayerNorm and a two-layer perceptron on each point, whose output starts at zero.

    .. math::
        v_i = W_2 \, \mathrm{GELU}(W_1 \, \mathrm{LayerNorm}(x_i))

    Zero is the best velocity for standard normal data, so training starts from a sound model.

    Args:
        in_channels: Input width.
        out_channels: Numbers to predict for each point.
        hidden_channels: Width of the hidden layer. The default is the input's.

    Shapes:
        (N, in_channels) gives (N, out_channels).
    """

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int | None = None
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(in_channels)
        self.hidden = nn.Linear(in_channels, hidden_channels or in_channels)
        self.output = nn.Linear(self.hidden.out_features, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, x: Tensor) -> Tensor:
        """The prediction for each point."""
        return self.output(nn.functional.gelu(self.hidden(self.norm(x))))
