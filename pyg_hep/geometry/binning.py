"""What every calorimeter with numbered cells can do."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pyg_hep.settings import Settings

__all__ = ["Binning"]


class Binning(Settings):
    """A cell has three indices, of which the last is its layer."""

    kind: ClassVar[str]
    """What a message calls this sort of calorimeter."""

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

    @property
    def layer_shapes(self) -> NDArray:
        """The range of the first two indices in each layer, (layers, 2)."""
        return np.tile(self.shape[:2], (self.shape[2], 1))

    @property
    def is_ragged(self) -> bool:
        """Whether some layer has fewer cells than `shape` allows."""
        return bool((self.layer_shapes != self.shape[:2]).any())

    def cell_numbers(self, shower: Any, cell: Any) -> Any:
        """Numbers that order cells by shower, layer, x and y. Takes arrays or tensors."""
        nx, ny, layers = self.shape
        return ((shower * layers + cell[:, 2]) * nx + cell[:, 0]) * ny + cell[:, 1]

    def cell_indices(self, number: Any) -> tuple[Any, Any, Any, Any]:
        """The reverse of `cell_numbers`: the shower, x, y and the layer."""
        nx, ny, layers = self.shape
        column = number // ny
        shower_layer = column // nx
        shower = shower_layer // layers
        x = column - shower_layer * nx
        y = number - column * ny
        return shower, x, y, shower_layer - shower * layers

    def sum_by_cell(
        self, shower: NDArray, cell: NDArray, energy: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Deposits summed by cell, in the order of `cell_numbers`.

        Takes and returns the shower, cell indices (N, 3) and energy of each row.
        """
        number = self.cell_numbers(shower, cell)
        _, first, inverse = np.unique(number, return_index=True, return_inverse=True)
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
