"""Random symmetries for training."""

import torch
from torch_geometric.data import Batch, HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_hep.ops.checks import batch_or_zeros

__all__ = ["RandomMirrorShift"]


class RandomMirrorShift(BaseTransform):
    """Mirror each event at random, and shift it against the voxel grid.

    The shared first axis moves equally in all views of an event. A true `vertex` moves along.

    Args:
        mirror_about: Mirror each view alone about this place on its other axes, or None. That suits
            views at right angles, such as NOvA's, but not a wire chamber's.
        max_shift: Shifts are whole numbers from `-max_shift` to `max_shift`.
        mirror_shared_about: Mirror all views together about this place on the shared axis, or None.
            That suits a drift time, but not the direction of a beam.
    """

    def __init__(
        self, mirror_about: float | None, max_shift: int, mirror_shared_about: float | None = None
    ) -> None:
        self.mirror_about = mirror_about
        self.max_shift = max_shift
        self.mirror_shared_about = mirror_shared_about

    def forward(self, data: HeteroData) -> HeteroData:
        """Replace `pos` in every view."""
        events = data.num_graphs if isinstance(data, Batch) else 1
        along_shift = self._shifts(events, 1)
        along_sign, along_offset = _mirrors(self.mirror_shared_about, events, 1)
        vertices = []
        for number, view in enumerate(data.node_stores):
            event = batch_or_zeros(view.get("batch"), view.pos)
            axes = view.pos.size(1) - 1
            sign, offset = _mirrors(self.mirror_about, events, axes)
            offset = offset + self._shifts(events, axes)
            sign = torch.cat([along_sign, sign], dim=1).to(event.device)
            offset = torch.cat([along_offset + along_shift, offset], dim=1).to(event.device)
            view.pos = view.pos * sign[event] + offset[event]
            if "vertex" in data:
                vertices.append(data.vertex[:, number] * sign + offset)
        if vertices:
            data.vertex = torch.stack(vertices, dim=1)
        return data

    def _shifts(self, events: int, axes: int) -> torch.Tensor:
        return torch.randint(-self.max_shift, self.max_shift + 1, (events, axes))


def _mirrors(centre: float | None, events: int, axes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The sign and the offset that mirror half of the coordinates about `centre`."""
    if centre is None:
        unchanged = torch.zeros(events, axes, dtype=torch.long)
        return 1 + unchanged, unchanged
    mirrored = torch.rand(events, axes) < 0.5
    return 1 - 2 * mirrored, 2 * centre * mirrored
