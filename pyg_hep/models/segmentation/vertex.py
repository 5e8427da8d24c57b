"""Shows each hit where it lies from the interaction vertex, which prongs radiate from."""

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter, softmax

from pyg_hep.models.segmentation.points import Points

__all__ = ["VertexFrame"]

_DOUBLINGS = 4
_UPSTREAM_PRIOR = 1.0


class VertexFrame(nn.Module):
    """Picks a point in each view, as a weighted mean of hits, and embeds the way from it.

    The weights start on the upstream hits. Nothing but the segmentation loss trains them, so
    the point is whichever origin helps most, not a calibrated vertex.
    """

    def __init__(self, width: int, mix_views: bool) -> None:
        super().__init__()
        self.mix_views = mix_views
        self.norm, self.weigh = nn.LayerNorm(width), nn.Linear(width, 2, bias=False)
        nn.init.zeros_(self.weigh.weight)
        self.embed = nn.Linear(2 * _DOUBLINGS + 5, width)

    def forward(self, x: Tensor, hits: Points) -> tuple[Tensor, Tensor]:
        """`x` with the embedding added, and each hit's offset from the point, (N, 2)."""
        logits = self.weigh(self.norm(x)).to(hits.pos.dtype)
        groups = hits.event if self.mix_views else hits.group, hits.group
        offsets = []
        for axis, group in enumerate(groups):
            at = hits.pos[:, axis]
            at = at - scatter(at, group, dim_size=hits.num_groups, reduce="min")[group]
            if axis == 0:
                prior = -_UPSTREAM_PRIOR * at
            weight = softmax(logits[:, axis] + prior, group, num_nodes=hits.num_groups)
            offsets.append(at - scatter(weight * at, group, dim_size=hits.num_groups)[group])
        along, across = offsets
        distance = (along.square() + across.square() + 0.5).sqrt()
        cos, sin = along / distance, across / distance
        features = [distance.log() - 2, (along / 2).asinh() - 1, (across / 2).asinh(), cos, sin]
        # Multiples of the angle tell close prongs apart. They fade where it is ill defined.
        for _ in range(_DOUBLINGS):
            cos, sin = cos * cos - sin * sin, 2 * cos * sin
            features += [cos, sin]
        return x + self.embed(torch.stack(features).T), torch.stack(offsets, dim=1)
