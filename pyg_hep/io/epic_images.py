"""ePIC images: `calo_images` (showers, z, x, y) holds the energy of every voxel."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import EPIC
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.showers import ShowerFile, ShowerWriter

__all__ = ["EpicImagesFile", "EpicImagesWriter"]

_TABLE = "calo_images"


class EpicImagesFile(ShowerFile):
    """Each voxel that holds energy becomes a cell at the voxel's centre."""

    format, marker = "ePIC images", _TABLE

    def __init__(self, file: HDF5File) -> None:
        particles = "truth_features" if "truth_features" in file.names() else "cluster"
        super().__init__(file, _TABLE, particles, EPIC.voxels())

    def _check_rows(self, shape: tuple[int, ...]) -> None:
        nx, ny, nz = self.geometry.shape
        if shape[1:] not in ((nz, nx, ny), (self.geometry.size,)):
            raise self.file.error(
                f"expected {_TABLE} as (showers, {nz}, {nx}, {ny}), or flat, "
                f"but its shape is {shape}"
            )

    def _count(self, rows: NDArray) -> NDArray:
        return np.count_nonzero(rows.reshape(len(rows), self.geometry.size), axis=1)

    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        nx, ny, nz = self.geometry.shape
        images = rows.reshape(len(rows), nz, nx, ny)
        shower, z, x, y = images.nonzero()
        return images[shower, z, x, y], self.geometry.centres(np.column_stack([x, y, z]))


class EpicImagesWriter(ShowerWriter):
    """Rows are dense images on the writer's grid."""

    table, cluster_columns = _TABLE, 2

    def _rows(self, shower: NDArray, cell: NDArray, energy: NDArray, count: int) -> NDArray:
        return self.grid.images(shower, cell, energy, count)
