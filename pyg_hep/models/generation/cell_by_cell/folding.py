"""Folds showers into one octant by the grid's symmetries, so that a model learns it eight times."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep.geometry import Grid

__all__ = ["Fold"]


class Fold(NamedTuple):
    """For each shower: whether to mirror x and y (B, 2), and then whether to swap them (B, 1)."""

    mirror: Tensor
    swap: Tensor
    last: Tensor
    """The greatest cell index along x and y."""

    @classmethod
    def of(cls, direction: Tensor, grid: Grid, enabled: bool) -> "Fold":
        """What brings directions (B, 2) to 0 <= y <= x, as far as the grid is symmetric."""
        sides = list(zip(grid.shape, grid.origin, grid.pitch, strict=True))[:2]
        centred = [abs(origin / pitch + (cells - 1) / 2) < 1e-3 for cells, origin, pitch in sides]
        mirror = (direction < 0) & torch.tensor(centred, device=direction.device) & enabled
        x, y = direction.where(~mirror, -direction).split(1, dim=1)
        last = torch.tensor(grid.shape[:2], device=direction.device) - 1
        return cls(mirror, (y > x) & (enabled and sides[0] == sides[1]), last)

    def vector(self, vectors: Tensor) -> Tensor:
        """Fold one (x, y) vector a shower."""
        return _swapped(vectors.where(~self.mirror, -vectors), self.swap)

    def cells(self, cell: Tensor, shower: Tensor) -> Tensor:
        """Fold cell indices (N, 2)."""
        return _swapped(cell.where(~self.mirror[shower], self.last - cell), self.swap[shower])

    def undo(self, cell: Tensor, shower: Tensor) -> Tensor:
        """The reverse of `cells`."""
        cell = _swapped(cell, self.swap[shower])
        return cell.where(~self.mirror[shower], self.last - cell)


def _swapped(pairs: Tensor, swap: Tensor) -> Tensor:
    return pairs.flip(1).where(swap, pairs)
