"""Assigns points to the cells of a regular grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, at_least_float32, kernel_op, use_kernel
from pyg_hep.ops.checks import assume, batch_or_zeros, require_finite
from pyg_hep.ops.kernels import voxel as kernels

__all__ = ["VoxelAssignment", "assign_voxels"]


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
        size: A voxel's side, or one side per axis.
        batch: The event of each point, in any order.
    """
    sides = [float(side) for side in size] if isinstance(size, Sequence) else [float(size)]
    if pos.dim() != 2 or len(sides) not in (1, pos.size(1)) or not all(s > 0 for s in sides):
        raise ValueError(
            f"expected points (N, D) and 1 or D positive sizes, got {tuple(pos.shape)} and {size}"
        )
    assign = _assign_op if use_kernel(pos) else _definition
    voxel, voxel_batch = assign(at_least_float32(pos), sides, batch_or_zeros(batch, pos))
    return VoxelAssignment(voxel, voxel_batch)


def _definition(pos: Tensor, sides: list[float], batch: Tensor) -> tuple[Tensor, Tensor]:
    if not torch.compiler.is_compiling() and pos.size(0) == 0:
        return batch, batch
    # A key counts through the events, and in each through the cells. `span` is how many keys there
    # could be, or infinity if they would overflow.
    key = batch - batch.min()
    span = (key.max().double() + 1).masked_fill(key.min() < 0, torch.inf)
    for axis, along in enumerate(pos.detach().unbind(1)):
        # CUDA would multiply by the inverse of a plain number, which moves the cells' edges.
        cell = (along / torch.full_like(along, sides[axis % len(sides)])).floor()
        span = span.where(cell.abs().max() < kernels.KEY_LIMIT, torch.inf)
        cell = cell.long() - cell.min().long()
        cells = cell.max() + 1
        key = key * cells + cell
        span = span * cells
    key, order = key.sort()
    starts_voxel = (key[1:] != key[:-1]).long()
    rank = torch.cat([key[:1] * 0, starts_voxel]).cumsum(0)
    # A count of 0 stands for overflow, so that a GPU waits once.
    count: Any = ((rank.max() + 1) * (span < kernels.KEY_LIMIT)).item()
    assume(count > 0)
    if not torch.compiler.is_compiling() and not count:
        _refuse(pos, sides, batch)
    voxel = torch.zeros_like(rank).scatter(0, order, rank)
    return voxel, batch.new_zeros(count).scatter(0, voxel, batch)


def _refuse(pos: Tensor, sides: list[float], batch: Tensor) -> NoReturn:
    require_finite(pos, batch, "position")
    raise ValueError(
        f"voxels of size {sides} are too many to number, over these positions and events"
    )


def _assign(pos: Tensor, sides: list[float], batch: Tensor) -> tuple[Tensor, Tensor]:
    points = as_array(pos)
    found = kernels.assign(points, np.array(sides, points.dtype), as_array(batch))
    if found is None:
        _refuse(pos, sides, batch)
    voxel, voxel_batch = found
    return torch.from_numpy(voxel), torch.from_numpy(voxel_batch)


def _fake_assign(_pos: Tensor, _sides: list[float], batch: Tensor) -> Any:
    voxels = torch.library.get_ctx().new_dynamic_size()
    return batch.new_empty(batch.shape), batch.new_empty(voxels)


_assign_op = kernel_op("assign_voxels", _assign, _fake_assign)
