"""What the padded shower layouts share: the particle of each shower, the grid, and writing."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.geometry import Calorimeter, Cylinder, FreeCells, Geometry, Grid
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hdf5_writer import HDF5Writer
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.reader import Reader
from pyg_hep.schema import IDENTIFIERS, MAX_EVENT_HITS

__all__ = ["ShowerFile", "ShowerWriter", "lit_voxels", "read_geometry", "write_geometry"]

FORMAT_VERSION = 2  # the grid of version 1 is always a box
# Padded rows are read in pieces of about this many numbers.
_READ_NUMBERS = 1 << 19


def read_geometry(text: object, file: InputFile) -> Geometry | None:
    """The calorimeter that a file stores as JSON."""
    if text is None:
        return None
    try:
        values = json.loads(text)  # type: ignore[arg-type]
    except TypeError, ValueError:
        raise file.error("the attribute grid is not JSON") from None
    if values is None:
        return FreeCells()
    kind = Cylinder if isinstance(values, dict) and "layers" in values else Grid
    return kind.read(values, f"{file.path}: grid")


def write_geometry(geometry: Geometry) -> str:
    """The reverse of `read_geometry`."""
    return "null" if isinstance(geometry, FreeCells) else geometry.model_dump_json()


def lit_voxels(images: NDArray, centres: NDArray) -> tuple[NDArray, NDArray]:
    """The energies and positions of the voxels that are not zero."""
    lit = np.flatnonzero(images != 0)
    return images.take(lit), centres.take(lit - lit // len(centres) * len(centres), axis=0)


class ShowerFile(Reader):
    """A table with a padded row per shower. A layout says how to find the cells in its rows."""

    table: str
    file: HDF5File

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It has the layout's table."""
        return cls.table in file.names()

    def stored_geometry(self) -> Geometry | None:
        """The file's attribute `grid`."""
        self.file.require_version(FORMAT_VERSION)
        found = read_geometry(self.file.attribute("grid"), self.file)
        threshold = self.options.threshold
        if isinstance(found, Cylinder) and threshold is not None:
            return found.model_copy(update={"threshold": threshold})
        return found

    def require_slots(self, numbers: int) -> None:
        """Refuse a table that is not (showers, slots, numbers)."""
        shape = self.file.shape(self.table)
        if len(shape) != 3 or shape[2] != numbers or shape[1] > MAX_EVENT_HITS:
            raise self.file.error(
                f"expected {self.table} as (showers, slots, {numbers}), with at most "
                f"{MAX_EVENT_HITS:,} slots, but its shape is {shape}"
            )

    def open_table(self, particles: str | None, **lengths: int) -> None:
        """Count the cells. The dataset `particles` starts with each momentum, and any theta."""
        file = self.file
        shape = self.file.shape(self.table)
        names = self.file.names()
        if particles is not None:
            if len(found := file.shape(particles)) != 2 or not 1 <= found[1] <= 64:
                raise file.error(
                    f"expected momentum and theta in {particles}, but its shape is {found}"
                )
            lengths[particles] = found[0]
        self._particles = particles
        self._has_phi = particles is not None and "phi" in names
        self._integers = [n for n in (*(file.texts("identifiers") or ()), "pdg") if n in names]
        columns = [*self._integers, "phi"] if self._has_phi else self._integers
        file.common_length(columns, **{self.table: shape[0]}, **lengths)
        self._step = max(_READ_NUMBERS // max(math.prod(shape[1:]), 1), 1)
        self.count_hits(
            shape[0], self._step, lambda *rows: self._count(file.floats(self.table, *rows))
        )

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The cells in the order of their slots."""
        cells = [
            self._cells(self.file.floats(self.table, start, min(start + self._step, last)))
            for start in range(first, max(last, first + 1), self._step)
        ]
        energy, pos = (np.concatenate(column) for column in zip(*cells, strict=True))
        events = {name: self.file.integers(name, first, last).ravel() for name in self._integers}
        if self._particles is not None:
            particles = self.file.floats(self._particles, first, last)[:, :2].T.copy()
            events |= zip(("momentum", "theta"), particles, strict=False)
        if self._has_phi:
            events["phi"] = self.file.floats("phi", first, last).reshape(-1)
        return events, {"pos": pos, "x": energy}

    def _count(self, rows: NDArray) -> NDArray:
        """The number of cells in each row."""
        return np.array([np.count_nonzero(row) for row in rows != 0])

    @abstractmethod
    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The energies (N,) and positions (N, 3) in the rows."""


class ShowerWriter(HDF5Writer, ABC):
    """Appends showers to a new file. A layout says how cells become rows."""

    def __init__(
        self, path: Path, grid: Calorimeter | FreeCells, has_phi: bool = False, **attributes: Any
    ) -> None:
        super().__init__(path, FORMAT_VERSION, grid=write_geometry(grid), **attributes)
        self.grid = grid
        names = ("momentum", "theta", "phi") if has_phi else ("momentum", "theta")
        particles = dict.fromkeys(names, np.empty(0))
        hits = {"pos": np.empty((0, 3), np.float32), "x": np.empty((0, 1), np.float32)}
        self.write(HitColumns(np.empty(0, int), particles, hits))

    def append(
        self, particles: Mapping[str, ArrayLike], shower: NDArray, cell: NDArray, energy: NDArray
    ) -> None:
        """Add showers: their momentum, angles and any pdg, and the result of `Grid.read_out`."""
        sizes = np.bincount(shower, minlength=np.size(particles["momentum"]))
        events = {name: np.asarray(values) for name, values in particles.items()}
        self._write_cells(HitColumns(sizes, events, {"x": energy[:, None]}), cell)

    def _write_cells(self, columns: HitColumns, cell: NDArray) -> None:
        """Like `write`, with the cells' indices in place of `pos`."""
        assert not isinstance(self.grid, FreeCells)
        self.write(replace(columns, hits=columns.hits | {"pos": self.grid.centres(cell)}))

    def write(self, columns: HitColumns) -> None:
        """Add showers whose cells are all on the grid."""
        self._store(columns, self._datasets(columns))

    def _store(self, columns: HitColumns, datasets: dict[str, NDArray]) -> None:
        self.require_readable(columns.sizes)
        for name, rows in datasets.items():
            self.extend(name, np.asarray(rows, np.float32))
        if "pdg" in columns.events:
            self.extend("pdg", columns.events["pdg"].astype(np.int32))
        self.extend_identifiers({n: columns.events[n] for n in IDENTIFIERS if n in columns.events})

    @staticmethod
    def _particles(columns: HitColumns, *totals: NDArray) -> dict[str, NDArray]:
        """The datasets `cluster` and, if it is known, `phi`."""
        events = columns.events
        cluster = np.column_stack([events["momentum"], events["theta"], *totals])
        return {"cluster": cluster} | ({"phi": events["phi"]} if "phi" in events else {})

    @abstractmethod
    def _datasets(self, columns: HitColumns) -> dict[str, NDArray]:
        """Datasets with one row per shower."""
