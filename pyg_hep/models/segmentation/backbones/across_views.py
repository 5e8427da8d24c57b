"""Lets a `Block` hold an `InterViewAttention`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pyg_hep.models.segmentation.points import Points
from pyg_hep.nn import InterViewAttention

__all__ = ["AcrossViews"]


class AcrossViews(nn.Module):
    """`InterViewAttention` on the rows of a `Points` table."""

    def __init__(self, width: int, heads: int, views: Sequence[str]) -> None:
        super().__init__()
        self.layer = InterViewAttention(width, width // heads, views, heads, root_weight=False)

    def forward(
        self, x: Tensor, points: Points, edges: dict[tuple[str, str, str], Tensor], pos: Tensor
    ) -> Tensor:
        """The layer's output for every row. `pos` is in the units of relative position."""
        out = self.layer(points.by_view(x), edges, points.by_view(pos))
        return torch.cat([out[view] for view in points.views])
