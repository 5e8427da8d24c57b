"""Turns hit features into class and prong outputs."""

from typing import NamedTuple

from torch import Tensor, nn

from pyg_hep.nn.block import Linear, reset_children
from pyg_hep.ops.dense import in_turn
from pyg_hep.ops.linear import on_padded_rows

__all__ = ["SegmentationHead", "SegmentationOutput"]


class SegmentationOutput(NamedTuple):
    """What a network says about each hit."""

    class_logits: Tensor
    """(N, classes)."""
    prong_features: Tensor
    """(N, prong_channels): logits over prong slots, or an embedding to cluster."""


class SegmentationHead(nn.Module):
    r"""A LayerNorm and a two-layer perceptron on each hit.

    .. math::
        c_i \,\Vert\, e_i = W_2 \, \mathrm{GELU}(W_1 \, \mathrm{LayerNorm}(x_i))

    Here :math:`c_i` are the class logits, and :math:`e_i` the prong features.

    Args:
        in_channels: Input width.
        num_classes: Number of particle classes.
        prong_channels: Width of the prong output.
        hidden_channels: Width of the hidden layer. The default is twice the input's.

    Shapes:
        `x` (N, in_channels) gives a `SegmentationOutput`.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        prong_channels: int,
        hidden_channels: int | None = None,
    ) -> None:
        super().__init__()
        hidden_channels = hidden_channels or 2 * in_channels
        self.widths = [num_classes, prong_channels]
        self.norm = nn.LayerNorm(in_channels)
        self.hidden = Linear(in_channels, hidden_channels)
        self.activation = nn.GELU()
        self.output = Linear(hidden_channels, num_classes + prong_channels)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)

    def forward(self, x: Tensor) -> SegmentationOutput:
        """Class logits and prong features for each hit."""
        out = on_padded_rows(self._perceptron, x)
        class_logits, prong_features = out.split(self.widths, dim=-1)
        return SegmentationOutput(class_logits, prong_features)

    def _perceptron(self, x: Tensor) -> Tensor:
        return in_turn(x, self.norm, self.hidden, self.activation, self.output)
