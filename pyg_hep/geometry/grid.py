"""A calorimeter of equal boxes."""

from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from pyg_hep.errors import InputError
from pyg_hep.geometry.binning import Binning

__all__ = ["CELLS_PER_VOXEL", "EPIC", "Grid", "Side"]

CELLS_PER_VOXEL = 5
_CENTRE_TOLERANCE = 0.01
Side = Annotated[int, Field(ge=1, le=1024)]


class Grid(Binning):
    """A calorimeter of equal boxes, in layers along z. Particles come from (0, 0, 0).

    Attributes:
        shape: Cells along x, y and z.
        origin: The centre of cell (0, 0, 0), in mm.
        pitch: The distance between centres, in mm.
        threshold: The least energy that a cell reads out, in GeV.
    """

    kind: ClassVar[str] = "a grid of boxes"

    shape: tuple[Side, Side, Side]
    origin: tuple[float, float, float]
    pitch: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    threshold: PositiveFloat

    def __str__(self) -> str:
        shape = " x ".join(f"{n:g}" for n in self.shape)
        pitch = " x ".join(f"{n:g}" for n in self.pitch)
        origin = ", ".join(f"{n:g}" for n in self.origin)
        return f"{shape} cells of {pitch} mm from ({origin}), over {1000 * self.threshold:g} MeV"

    @property
    def depths(self) -> NDArray:
        """The z of each layer, in mm."""
        return self.origin[2] + self.pitch[2] * np.arange(self.shape[2])

    @property
    def lattice(self) -> Grid:
        """The box that a generator works in."""
        return self

    def voxels(self) -> Grid:
        """The paper's coarser grid, in which 5 x 5 x 5 cells make a voxel."""
        pitch = np.array(self.pitch)
        return Grid(
            shape=tuple(-(-np.array(self.shape) // CELLS_PER_VOXEL)),
            origin=tuple((self.origin + pitch * (CELLS_PER_VOXEL - 1) / 2).round(9)),
            pitch=tuple((pitch * CELLS_PER_VOXEL).round(9)),
            threshold=self.threshold,
        )

    def centres(self, cell: NDArray) -> NDArray:
        """The positions in mm of cell indices (N, 3)."""
        return (self.origin + cell * np.array(self.pitch)).astype(np.float32)

    def nearest(self, pos: NDArray) -> tuple[NDArray, NDArray]:
        """The cell indices of positions (N, 3), and which positions lie in a cell at all."""
        cell = np.floor((pos.astype(np.float64) - self.origin) / self.pitch + 0.5)
        within = cell.clip(0, np.array(self.shape) - 1)
        return within.astype(np.int64), (cell == within).all(axis=1)

    def locate(self, pos: NDArray) -> NDArray:
        """The cell indices of positions (N, 3), which are centres or all smeared over their cells.

        Raises:
            InputError: A position is outside the grid, or on the lattice of another one.
        """
        exact = (pos.astype(np.float64) - self.origin) / self.pitch
        cell = np.clip(exact.round(), 0, np.array(self.shape) - 1)
        miss = np.abs(exact - cell)
        off = ~(miss <= 0.5 + _CENTRE_TOLERANCE).all(axis=1)
        off_centre = miss > _CENTRE_TOLERANCE
        if not off.any() and off_centre.any() and not _is_smeared(exact - cell, off_centre):
            off = off_centre.any(axis=1)
        if off.any():
            place = ", ".join(f"{at:g}" for at in pos[off.argmax()])
            raise InputError(f"the cell at ({place}) mm is off the grid of {self}")
        return cell.astype(np.int64)

    def voxelize(self, shower: NDArray, cell: NDArray, energy: NDArray, count: int) -> NDArray:
        """Like `images`, on the grid of `voxels`."""
        return self.voxels().images(shower, cell // CELLS_PER_VOXEL, energy, count)


def _is_smeared(miss: NDArray, off_centre: NDArray) -> bool:
    """Smearing moves nearly every cell, and hardly ever by the same amount twice."""
    moved = [miss[off_centre[:, axis], axis][:2000].round(4) for axis in range(3)]
    distinct = all(2 * len(np.unique(values)) >= len(values) for values in moved)
    return distinct and bool(off_centre.any(axis=1).mean() > 0.5)


EPIC = Grid(
    shape=(55, 55, 55), origin=(-2700, -2700, 3821.5), pitch=(100, 100, 23.4), threshold=3e-4
)
"""The paper's iron-scintillator calorimeter. A file that stores no grid is taken to have it."""
