"""Shows each hit where it lies from the interaction vertex, which prongs radiate from."""

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.segmentation.points import Points

__all__ = ["VertexFrame"]

_DOUBLINGS = 4
_UPSTREAM_PRIOR = 1.0
_LONGEST_WAVE = 200.0
_SHORTEST_WAVE = 5.0


class VertexFrame(nn.Module):
    """Picks a point in each view, as a weighted mean of hits, and embeds the way from it.

    The weights start on the upstream hits. Nothing but the segmentation loss trains them, so
    the point is whichever origin helps most, not a calibrated vertex.
    """

    rates: Tensor

    def __init__(self, width: int, mix_views: bool, waves: int) -> None:
        super().__init__()
        self.mix_views = mix_views
        self.norm = nn.LayerNorm(width)
        self.weigh = nn.Linear(width, 2, bias=False)
        nn.init.zeros_(self.weigh.weight)
        self.embed = nn.Linear(2 * _DOUBLINGS + 5 + 4 * waves, width)
        lengths = _LONGEST_WAVE * (_SHORTEST_WAVE / _LONGEST_WAVE) ** torch.linspace(0, 1, waves)
        self.register_buffer("rates", 2 * torch.pi / lengths.unsqueeze(1), persistent=False)

    def forward(self, x: Tensor, hits: Points) -> tuple[Tensor, Tensor]:
        """`x` with the embedding added, and each hit's offset from the point, (N, 2)."""
        logits = self.weigh(self.norm(x)).to(hits.pos.dtype)
        # Both axes are done at once, as one long column. Views share their place along the first.
        whole = hits.event if self.mix_views else hits.group
        index = torch.cat([whole, hits.group + hits.num_groups])
        count = 2 * hits.num_groups
        at = hits.pos.T.flatten()
        at = at + ops.segment_max(-at, index, count).index_select(0, index)
        prior = -_UPSTREAM_PRIOR * at.view(2, -1)[0]
        weight = ops.segment_softmax((logits.T + prior).flatten(), index, count)
        offset = (at - ops.segment_sum(weight * at, index, count).index_select(0, index)).view(
            2, -1
        )

        distance = (offset.square().sum(dim=0, keepdim=True) + 0.5).sqrt()
        along, across = (offset / 2).asinh().split(1)
        cos, sin = (offset / distance).split(1)
        features = [distance.log() - 2, along - 1, across, cos, sin]
        # Multiples of the angle tell close prongs apart. They fade where it is ill defined.
        for _ in range(_DOUBLINGS):
            cos, sin = cos * cos - sin * sin, 2 * cos * sin
            features += [cos, sin]
        if len(self.rates):
            phase = (offset.detach().unsqueeze(1) * self.rates).flatten(0, 1)
            features += [phase.cos(), phase.sin()]
        return x + self.embed(torch.cat(features).T), offset.T
