"""ePIC cells: `hcal_cells` (showers, slots, 5) holds energy, x, y, z and a mask."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import EPIC
from pyg_hep.io.formats.padded_showers import ShowerFile, ShowerWriter
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.options import ReadOptions

__all__ = ["EpicCellsFile", "EpicCellsWriter"]

_MIN_SLOTS = 512


class EpicCellsFile(ShowerFile):
    """The mask, and not the stored hit count, says which slots hold a cell."""

    format = "ePIC cells"
    table = "hcal_cells"

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.geometry = self.stored_geometry() or options.grid or EPIC
        self.are_voxels = file.attribute("voxels") is not None
        self.require_slots(5)
        self.open_table("cluster")

    def _count(self, rows: NDArray) -> NDArray:
        mask = np.ascontiguousarray(rows[..., 4])
        counts = (mask == 1).sum(axis=1)
        if counts.sum() != np.count_nonzero(mask != 0):
            raise self.file.error(
                f"the last column of {self.table} has a NaN or is no mask of 0 and 1"
            )
        return counts

    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        slots = rows.reshape(-1, 5)
        cells = slots.take(np.flatnonzero(slots[:, 4] != 0), axis=0)
        return cells[:, 0], cells[:, 1:4]


class EpicCellsWriter(ShowerWriter):
    """Rows have 512 slots, and grow if a shower needs more."""

    table = EpicCellsFile.table

    def _datasets(self, columns: HitColumns) -> dict[str, NDArray]:
        count = len(columns.sizes)
        shower = columns.event
        energy = columns.hits["x"][:, 0]
        rows = np.zeros((count, columns.sizes.max(initial=_MIN_SLOTS), 5), np.float32)
        slot = np.arange(len(shower)) - columns.ptr[shower]
        rows[shower, slot] = np.column_stack([energy, columns.hits["pos"], np.ones(len(slot))])
        totals = np.bincount(shower, energy, count), columns.sizes
        return {self.table: rows, **self._particles(columns, *totals)}
