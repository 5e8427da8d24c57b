"""Random symmetries for training."""

import torch
from torch_geometric.data import Batch, HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_hep.ops.checks import batch_or_zeros

__all__ = ["RandomMirrorShift"]


class RandomMirrorShift(BaseTransform):
    """Mirror each view of each event at random, and shift it against the voxel grid.

    The shared first axis is never mirrored, and moves equally in all views of an event.

    Args:
        mirror_about: The centre of the mirror on the other axes, or None for no mirror.
        max_shift: Shifts are whole numbers from `-max_shift` to `max_shift`.
    """

    def __init__(self, mirror_about: float | None, max_shift: int) -> None:
        self.mirror_about, self.max_shift = mirror_about, max_shift

    def forward(self, data: HeteroData) -> HeteroData:
        """Replace `pos` in every view."""
        events = data.num_graphs if isinstance(data, Batch) else 1
        along = self._shifts(events, 1)
        for view in data.node_stores:
            event, axes = batch_or_zeros(view.get("batch"), view.pos), view.pos.size(1) - 1
            across = view.pos[:, 1:]
            if self.mirror_about is not None:
                mirrored = (torch.rand(events, axes) < 0.5).to(event.device)[event]
                across = torch.where(mirrored, 2 * self.mirror_about - across, across)
            shift = torch.cat([along, self._shifts(events, axes)], dim=1).to(event.device)
            view.pos = torch.cat([view.pos[:, :1], across], dim=1) + shift[event]
        return data

    def _shifts(self, events: int, axes: int) -> torch.Tensor:
        return torch.randint(-self.max_shift, self.max_shift + 1, (events, axes))
