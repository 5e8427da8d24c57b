"""ePIC cells: `hcal_cells` (showers, slots, 5) holds energy, x, y, z and a mask."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import EPIC
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.showers import ShowerFile, ShowerWriter
from pyg_hep.schema import MAX_EVENT_HITS

__all__ = ["EpicCellsFile", "EpicCellsWriter"]

_TABLE = "hcal_cells"
_MIN_SLOTS = 512


class EpicCellsFile(ShowerFile):
    """The mask, and not the stored hit count, says which slots hold a cell."""

    format, marker = "ePIC cells", _TABLE

    def __init__(self, file: HDF5File) -> None:
        super().__init__(file, _TABLE, "cluster", EPIC)

    def _check_rows(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 3 or shape[2] != 5 or shape[1] > MAX_EVENT_HITS:
            raise self.file.error(
                f"expected {_TABLE} as (showers, slots, 5), with at most {MAX_EVENT_HITS:,} "
                f"slots, but its shape is {shape}"
            )

    def _count(self, rows: NDArray) -> NDArray:
        mask = rows[..., 4]
        if not ((mask == 0) | (mask == 1)).all():
            raise self.file.error(f"the last column of {_TABLE} has a NaN or is no mask of 0 and 1")
        return np.count_nonzero(mask, axis=1)

    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        cells = rows[rows[..., 4] != 0]
        return cells[:, 0], cells[:, 1:4]


class EpicCellsWriter(ShowerWriter):
    """Rows have 512 slots, and grow if a shower needs more."""

    table, cluster_columns = _TABLE, 4

    def _rows(self, shower: NDArray, cell: NDArray, energy: NDArray, count: int) -> NDArray:
        slot = np.arange(len(shower)) - np.searchsorted(shower, shower)
        rows = np.zeros((count, max(_MIN_SLOTS, slot.max(initial=0) + 1), 5), np.float32)
        rows[shower, slot] = np.column_stack([energy, self.grid.centres(cell), np.ones(len(slot))])
        return rows
