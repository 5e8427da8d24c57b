"""ePIC images: `calo_images` (showers, z, x, y) holds the energy of every voxel."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import EPIC, Grid
from pyg_hep.io.formats.padded_showers import ShowerFile, ShowerWriter, lit_voxels
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.options import ReadOptions

__all__ = ["EpicImagesFile", "EpicImagesWriter"]


class EpicImagesFile(ShowerFile):
    """Each voxel that holds energy becomes a cell at the voxel's centre."""

    format = "ePIC images"
    table = "calo_images"
    geometry: Grid
    are_voxels = True

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        grid = self.stored_geometry() or (options.grid or EPIC).voxels()
        if not isinstance(grid, Grid):
            raise file.error(f"images need a grid of boxes, but it has {grid}")
        self.geometry = grid
        (nx, ny, nz) = grid.shape
        shape = file.shape(self.table)
        if shape[1:] not in ((nz, nx, ny), (nz, nx, ny, 1), (grid.size,)):
            raise file.error(
                f"expected {self.table} as (showers, {nz}, {nx}, {ny}), or flat, "
                f"but its shape is {shape}"
            )
        self.open_table("truth_features" if "truth_features" in file.names() else "cluster")

    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        return lit_voxels(rows, self.file.hold("centres", self._centres))

    def _centres(self) -> NDArray:
        z, x, y = np.indices(np.roll(self.geometry.shape, 1).tolist()).reshape(3, -1)
        return self.geometry.centres(np.column_stack([x, y, z]))


class EpicImagesWriter(ShowerWriter):
    """Rows are dense images on the writer's grid."""

    grid: Grid
    table = EpicImagesFile.table

    def _datasets(self, columns: HitColumns) -> dict[str, NDArray]:
        cell = self.grid.nearest(columns.hits["pos"])[0]
        energy = columns.hits["x"][:, 0]
        images = self.grid.images(columns.event, cell, energy, len(columns.sizes))
        return {self.table: images, **self._particles(columns)}
