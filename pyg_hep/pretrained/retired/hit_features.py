"""What `RetiredBackbone` knows about a hit before any attention."""

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points

__all__ = ["HitFeatures"]

_PATCH_RADIUS = 3
_PROFILE_RADIUS = 6


class HitFeatures(nn.Module):
    """Embeds the cells around a hit, the planes near it, and its place in its event.

    Nothing depends on where the event lies in the detector.
    """

    def __init__(self, width: int, num_views: int, scales: Normalization, mix_views: bool) -> None:
        super().__init__()
        self.scales = scales
        self.mix_views = mix_views
        self.local = nn.Linear((2 * _PATCH_RADIUS + 1) ** 2 + 6, 2 * width)
        self.profile = nn.Linear(2 * (2 * _PROFILE_RADIUS + 1), 2 * width, bias=False)
        self.mix = nn.Linear(2 * width, width)
        self.view = nn.Parameter(torch.randn(num_views, width) * 0.1)

    def forward(self, value: Tensor, hits: Points, edge_index: Tensor) -> Tensor:
        """(N, width) from values (N, 1) and the neighbours within each view."""
        level = self.scales.compressed(value)
        patch = ops.local_image(level, hits.pos, edge_index, _PATCH_RADIUS).squeeze(2)
        whole = hits.event if self.mix_views else hits.group
        profile, plane = self._profile(value, hits, whole)
        hidden = self.local(torch.cat([patch, 2 * level - 4, _place(hits, whole)], dim=1))
        hidden = hidden + self.profile(profile).index_select(0, plane)
        return self.mix(nn.functional.gelu(hidden)) + self.view.index_select(0, hits.view)

    def _profile(self, value: Tensor, hits: Points, whole: Tensor) -> tuple[Tensor, Tensor]:
        """Value and hits in the planes around each plane, and the plane of each hit.

        The views' planes are interleaved along the shared axis, as NOvA's are.
        """
        depth = hits.pos[:, :1].round() * len(hits.views) + hits.view.unsqueeze(1)
        plane, plane_batch = ops.assign_voxels(depth, 1, whole)
        columns = torch.cat([value, torch.ones_like(value)], dim=1)
        total, count = ops.segment_sum(columns, plane, plane_batch.size(0)).split(1, dim=1)
        content = torch.cat([self.scales.compressed(total) / 2, count.log1p()], dim=1)
        plane_depth = ops.segment_max(depth, plane, plane_batch.size(0))
        near = ops.knn_graph(plane_depth, 2 * _PROFILE_RADIUS + 1, plane_batch, loop=True)
        return ops.local_image(content, plane_depth, near, _PROFILE_RADIUS).flatten(1), plane


def _place(hits: Points, whole: Tensor) -> Tensor:
    """Distance from both ends of the event and from the view's axis, and the view's size."""
    along, across = hits.pos.split(1, dim=1)
    signed = torch.cat([-along, along], dim=1)
    ends = hits.reduced(ops.segment_max, signed, whole)
    sums = hits.reduced(
        ops.segment_sum, torch.cat([torch.ones_like(across), across], 1), hits.group
    )
    count, total = sums.split(1, dim=1)
    sizes = torch.cat([ends - signed, ends.sum(dim=1, keepdim=True), count], dim=1).log1p() - 2.5
    return torch.cat([sizes, ((across - total / count) / 4).asinh()], dim=1)
