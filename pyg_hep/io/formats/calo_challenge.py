"""CaloChallenge files: `showers` (showers, voxels) and `incident_energies`, both in MeV."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.geometry import Cylinder
from pyg_hep.io.formats.padded_showers import ShowerFile, ShowerWriter, lit_voxels
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.options import ReadOptions

__all__ = ["CaloChallengeFile", "CaloChallengeWriter", "NeedsBinning", "read_binning"]

_ENERGIES = "incident_energies"
_MEV = np.float32(1000)
_MAX_XML_BYTES = 1 << 22
_MAX_VOXELS = 1 << 24
# In GeV, by the voxels of dataset 1's photons and pions, and of datasets 2 and 3.
_OFFICIAL_CUTS = {368: 1e-3, 533: 1e-3, 6480: 15.15e-6, 40500: 15.15e-6}


class NeedsBinning(InputError):
    """The file stores no binning, and none was given."""

    path: Path
    voxels: int


class CaloChallengeFile(ShowerFile):
    """Particles run along the cylinder's axis, and their energy stands for their momentum."""

    format = "CaloChallenge"
    table = "showers"
    geometry: Cylinder

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        if len(shape := file.shape(self.table)) != 2:
            raise file.error(f"expected showers as (showers, voxels), but its shape is {shape}")
        stored = self.stored_geometry()
        if stored is None and options.binning is None:
            raise _needs_binning(file, shape[1])
        given = options.binning if isinstance(options.binning, Path) else "the given binning"
        grid = stored or read_binning(options, shape[1])
        if not isinstance(grid, Cylinder) or grid.voxel_count != shape[1]:
            source = "its attribute grid" if stored else given
            raise file.error(f"has {shape[1]:,} voxels a shower, but {source} has {grid}")
        if stored and options.binning and read_binning(options, shape[1]).layers != grid.layers:
            raise file.error(f"stores its own binning, {grid}, but {given} has another")
        self.geometry = grid
        may_infer = stored is None and options.particle is None and isinstance(given, Path)
        self._binning_s_particle = _particle_of(grid, options) if may_infer else None
        self.open_table(None, **{_ENERGIES: file.column_length(_ENERGIES)})

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """In GeV."""
        events, hits = super().read(first, last)
        momentum = self.file.floats(_ENERGIES, first, last).ravel() / _MEV
        angles = dict.fromkeys(("theta", "phi"), np.zeros_like(momentum))
        if self._binning_s_particle is not None:
            events.setdefault("pdg", np.full(len(momentum), self._binning_s_particle))
        return {**events, "momentum": momentum, **angles}, hits

    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        energy, pos = lit_voxels(rows, self.geometry.voxel_centres())
        return energy / _MEV, pos


class CaloChallengeWriter(ShowerWriter):
    """The binning is stored too, so we can read the file without its XML."""

    grid: Cylinder

    def _write_cells(self, columns: HitColumns, cell: NDArray) -> None:
        self._store(columns, self._dense_rows(columns, cell))

    def _datasets(self, columns: HitColumns) -> dict[str, NDArray]:
        return self._dense_rows(columns, self.grid.locate(columns.hits["pos"]))

    def _dense_rows(self, columns: HitColumns, cell: NDArray) -> dict[str, NDArray]:
        count = len(columns.sizes)
        voxels = self.grid.voxel_count
        place = columns.event * voxels + self.grid.voxel_numbers(cell)
        showers = np.bincount(place, columns.hits["x"][:, 0], count * voxels).reshape(count, voxels)
        momentum = columns.events["momentum"][:, None]
        return {CaloChallengeFile.table: _MEV * showers, _ENERGIES: _MEV * momentum}


def read_binning(options: ReadOptions, voxels: int | None = None) -> Cylinder:
    """The XML's only binning, or that of `options.pid`, or the only one with that many voxels."""
    if isinstance(given := options.binning, Cylinder):
        return given.model_copy(update={"threshold": options.threshold or given.threshold})
    found = _binnings(options)
    chosen = [grid for pid, grid in found if options.pid is None or pid == str(options.pid)]
    if len(set(chosen)) > 1:
        chosen = [grid for grid in chosen if grid.voxel_count == voxels]
    if len(set(chosen)) != 1:
        offers = ", ".join(f"pid {pid} ({grid.voxel_count:,} voxels)" for pid, grid in found)
        raise InputError(
            f"{options.binning}: choose a binning with --pid; it has {offers or 'no Bin element'}"
        )
    return chosen[0]


def _needs_binning(file: InputFile, voxels: int) -> NeedsBinning:
    nearby = ", ".join(sorted(path.name for path in file.absolute.parent.glob("*.xml"))[:8])
    error = NeedsBinning(
        f"{file.path}: has {voxels:,} voxels a shower, and needs the XML file of their binning: "
        f"give --binning FILE" + (f"; beside it there is {nearby}" if nearby else "")
    )
    error.path = file.path
    error.voxels = voxels
    return error


def _binnings(options: ReadOptions) -> list[tuple[str, Cylinder]]:
    """The pid and the voxels of each of the XML's binnings."""
    assert isinstance(options.binning, Path)
    file = InputFile(options.binning)
    try:
        root = ElementTree.fromstring(file.read_bytes(0, _MAX_XML_BYTES))
    except (ElementTree.ParseError, LookupError) as error:
        raise file.error(f"not an XML file ({error})") from None
    return [(each.get("pid", ""), _cylinder(each, options, file.path)) for each in root.iter("Bin")]


def _particle_of(grid: Cylinder, options: ReadOptions) -> int | None:
    """The pid of the file's binning, if the XML tells particles apart by their binnings.

    A lone binning is used for any particle, so its pid says nothing of the showers.
    """
    found = _binnings(options)
    if len({pid for pid, _ in found}) < 2:
        return None
    if options.pid is not None:
        return options.pid
    pid, *others = {pid for pid, own in found if own == grid}
    return int(pid) if pid.removeprefix("-").isdecimal() and not others else None


def _cylinder(element: ElementTree.Element, options: ReadOptions, path: Path) -> Cylinder:
    layers = [
        {"r_edges": layer.get("r_edges", "").split(","), "sectors": layer.get("n_bin_alpha")}
        for layer in element.iter("Layer")
    ]
    for layer in layers:
        layer["sectors"] = layer["sectors"] if len(layer["r_edges"] or ()) > 1 else "1"
    grid = Cylinder.read({"layers": layers}, path)
    if grid.size > _MAX_VOXELS:
        raise InputError(f"{path}: has {grid}, but the limit is {_MAX_VOXELS:,} voxels")
    threshold = options.threshold or _OFFICIAL_CUTS.get(grid.voxel_count, grid.threshold)
    return grid.model_copy(update={"threshold": threshold})
