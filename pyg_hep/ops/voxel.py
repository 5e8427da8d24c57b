"""Assigns points to the cells of a regular grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import batch_or_zeros, require_finite

__all__ = ["VoxelAssignment", "assign_voxels"]

_KEY_LIMIT = 2**62


class VoxelAssignment(NamedTuple):
    """Occupied voxels, sorted by event and then by coordinates."""

    voxel: Tensor
    """The voxel of each point, (N,)."""
    batch: Tensor
    """The event of each voxel, (V,)."""


def assign_voxels(
    pos: Tensor, size: float | Sequence[float], batch: Tensor | None = None
) -> VoxelAssignment:
    """Put each point in the half-open cell `floor(pos / size)` of its event.

    The grid's origin is always zero, so it is the same for every view, event and batch.

    Args:
        pos: Points, (N, D).
        size: A voxel's side, or one side an axis.
        batch: The event of each point, in any order.
    """
    pos = at_least_float32(pos.detach())
    sides = list(size) if isinstance(size, Sequence) else [size]
    if pos.dim() != 2 or len(sides) not in (1, pos.size(1)) or not all(s > 0 for s in sides):
        raise ValueError(
            f"expected points (N, D) and 1 or D positive sizes, got {tuple(pos.shape)} and {size}"
        )
    batch = batch_or_zeros(batch, pos)
    require_finite(pos, batch, "position")
    if pos.size(0) == 0:
        return VoxelAssignment(batch, batch)

    cell = (pos / pos.new_tensor(sides)).floor().clamp(-_KEY_LIMIT, _KEY_LIMIT).long()
    columns = torch.cat([batch.unsqueeze(0), cell.T])
    low, high = torch.stack([columns.amin(dim=1), columns.amax(dim=1)]).tolist()
    extents = [top - bottom + 1 for bottom, top in zip(low, high, strict=True)]
    if max(math.prod(extents), -min(low), max(high)) >= _KEY_LIMIT:
        raise ValueError(f"voxels of size {size} are too small to number over these positions")
    key = batch - low[0]
    for axis in range(1, len(extents)):
        key = key * extents[axis] + (columns[axis] - low[axis])
    keys, voxel = key.unique(return_inverse=True)
    return VoxelAssignment(voxel, keys // math.prod(extents[1:]) + low[0])
