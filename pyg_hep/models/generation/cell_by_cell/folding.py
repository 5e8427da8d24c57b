"""Folds showers into one octant by the grid's symmetries, which is like eight times the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep.geometry import Grid

__all__ = ["Fold"]


class Fold(NamedTuple):
    """For each shower: whether to mirror x and y (B, 2), and then whether to swap them (B, 1)."""

    mirror: Tensor
    swap: Tensor
    last_cell: Tensor
    """The greatest cell index along x and y."""

    @classmethod
    def of(cls, direction: Tensor, grid: Grid, enabled: bool) -> Fold:
        """What brings directions (B, 2) to 0 <= y <= x, as far as the grid is symmetric."""
        x_side, y_side, _ = zip(grid.shape, grid.origin, grid.pitch, strict=True)
        can_mirror = [enabled and _is_centred(*side) for side in (x_side, y_side)]
        can_swap = enabled and x_side == y_side
        mirror = (direction < 0) & torch.tensor(can_mirror, device=direction.device)
        x, y = direction.where(~mirror, -direction).split(1, dim=1)
        last_cell = torch.tensor(grid.shape[:2], device=direction.device) - 1
        return cls(mirror, (y > x) & can_swap, last_cell)

    def vector(self, vectors: Tensor) -> Tensor:
        """Fold one (x, y) vector per shower."""
        return _swapped(vectors.where(~self.mirror, -vectors), self.swap)

    def cells(self, cell: Tensor, shower: Tensor) -> Tensor:
        """Fold cell indices (N, 2)."""
        return _swapped(self._mirrored(cell, shower), self.swap[shower])

    def undo(self, cell: Tensor, shower: Tensor) -> Tensor:
        """The reverse of `cells`."""
        return self._mirrored(_swapped(cell, self.swap[shower]), shower)

    def _mirrored(self, cell: Tensor, shower: Tensor) -> Tensor:
        return cell.where(~self.mirror[shower], self.last_cell - cell)


def _is_centred(cells: int, origin: float, pitch: float) -> bool:
    """Whether the middle of a side of the grid lies on the z axis."""
    return abs(origin / pitch + (cells - 1) / 2) < 1e-3


def _swapped(pairs: Tensor, swap: Tensor) -> Tensor:
    return pairs.flip(1).where(swap, pairs)
