"""What the paper's own generator writes: `cell_features` holds log10 energy, x, y and z."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import EPIC
from pyg_hep.io.formats.padded_showers import ShowerFile
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.options import ReadOptions

__all__ = ["EpicGeneratedFile"]

_PARTICLES = "cluster_features"


class EpicGeneratedFile(ShowerFile):
    """Padding has z = 0. Only `cluster_features` of four columns hold the momentum and theta."""

    format = "ePIC generated"
    table = "cell_features"

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.geometry = self.stored_geometry() or options.grid or EPIC
        self.require_slots(4)
        known = _PARTICLES in file.names() and file.shape(_PARTICLES)[1:] == (4,)
        self.open_table(_PARTICLES if known else None)

    def _count(self, rows: NDArray) -> NDArray:
        return (rows[..., 3] != 0).sum(axis=1)

    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        slots = rows.reshape(-1, 4)
        cells = slots.take(np.flatnonzero(slots[:, 3] != 0), axis=0)
        with np.errstate(over="ignore"):
            return 10 ** cells[:, 0], cells[:, 1:]
