"""What every calorimeter with numbered cells can do."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pyg_hep.settings import Settings

__all__ = ["Binning"]


class Binning(Settings):
    """A cell has three indices, of which the last is its layer."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, int, int]:
            """The range of each index."""

        @property
        def threshold(self) -> float:
            """The least energy that a cell reads out, in GeV."""

    @property
    def size(self) -> int:
        """The number of combinations of indices."""
        return math.prod(self.shape)

    def sum_by_cell(
        self, shower: NDArray, cell: NDArray, energy: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Deposits summed by cell, sorted by shower, then by layer and the other two indices.

        Takes and returns the shower, cell indices (N, 3) and energy of each row.
        """
        nx, ny, nz = self.shape
        key = ((shower * nz + cell[:, 2]) * nx + cell[:, 0]) * ny + cell[:, 1]
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        total = np.bincount(inverse, energy, len(first)).astype(np.float32)
        return shower[first], cell[first], total

    def read_out(
        self, shower: NDArray, cell: NDArray, energy: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """What the detector would report: `sum_by_cell`, with no cell under threshold."""
        shower, cell, total = self.sum_by_cell(shower, cell, energy)
        seen = total >= np.float32(self.threshold)
        return shower[seen], cell[seen], total[seen]

    def images(self, shower: NDArray, cell: NDArray, energy: NDArray, count: int) -> NDArray:
        """`count` dense images, layer first, of the summed energy in each cell."""
        nx, ny, nz = self.shape
        images = np.zeros((count, nz, nx, ny), np.float32)
        np.add.at(images, (shower, cell[:, 2], cell[:, 0], cell[:, 1]), energy)
        return images
