"""What the shower layouts share: the particle of each shower, the grid, and their writing."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.geometry import Grid
from pyg_hep.io.hdf5 import HDF5File, HDF5Writer
from pyg_hep.io.hits import HitColumns, pointers
from pyg_hep.schema import CELL, MAX_EVENT_HITS

__all__ = ["ShowerFile", "ShowerWriter"]

FORMAT_VERSION = 1
_MAX_SHOWERS = 1 << 30
# Padded rows are read in pieces of about this many numbers.
_READ_NUMBERS = 1 << 21


class ShowerFile(ABC):
    """A table with a padded row a shower. A layout says how to find the cells in its rows."""

    format: str
    views, classes = (CELL,), ()

    def __init__(self, file: HDF5File, table: str, particles: str, default_grid: Grid) -> None:
        self.file, self._table, self._particles = file, table, particles
        file.require_version(FORMAT_VERSION)
        self.geometry = self._stored_grid() or default_grid
        names, shape = file.names(), file.shape(table)
        self._check_rows(shape)
        if particles not in names:
            raise file.error(f"has {table}, but no {particles} with each momentum and theta")
        if len(found := file.shape(particles)) != 2 or not 2 <= found[1] <= 64:
            raise file.error(
                f"expected momentum and theta in {particles}, but its shape is {found}"
            )
        self.optional: tuple[str, ...] = ("phi",) if "phi" in names else ()
        lengths = {particles: found[0]} | {name: file.column_length(name) for name in self.optional}
        for name, length in lengths.items():
            if length != shape[0]:
                raise file.error(
                    f"columns of unequal length: {table} has {shape[0]} rows, {name} has {length}"
                )
        if shape[0] > _MAX_SHOWERS:
            raise file.error(f"has {shape[0]:,} showers; the limit is {_MAX_SHOWERS:,} a file")
        self._rows_per_read = max(_READ_NUMBERS // max(int(np.prod(shape[1:])), 1), 1)
        sizes = np.concatenate([self._count(rows) for rows in self._pieces(0, shape[0])])
        if sizes.max(initial=0) > MAX_EVENT_HITS:
            raise file.error(
                f"shower {sizes.argmax()} has more than {MAX_EVENT_HITS:,} hits, which is the limit"
            )
        self.ptr = pointers(sizes)
        file.close()

    def read(self, first: int, last: int) -> HitColumns:
        """The showers at positions `first` to `last - 1`."""
        cells = [self._cells(rows) for rows in self._pieces(first, last)]
        energy, pos = (np.concatenate(column) for column in zip(*cells, strict=True))
        momentum, theta = self.file.floats(self._particles, first, last)[:, :2].T
        events = {"momentum": momentum.copy(), "theta": theta.copy()}
        events |= {name: self.file.floats(name, first, last).reshape(-1) for name in self.optional}
        hits = {"view": np.zeros(len(energy), np.int8), "pos": pos, "x": energy[:, None]}
        sizes = np.diff(self.ptr[first : last + 1])
        columns = HitColumns(sizes, {"event_id": np.arange(first, last), **events}, hits)
        faults = {
            "a NaN or infinite cell": columns.event[~np.isfinite(energy + pos @ np.ones(3))],
            "a negative energy": columns.event[energy < 0],
            "a NaN or infinite momentum or angle": np.flatnonzero(
                ~np.isfinite(sum(events.values()))
            ),
            "a momentum that is not above 0": np.flatnonzero(momentum <= 0),
        }
        for cause, showers in faults.items():
            if len(showers):
                raise self.file.error(f"shower {first + showers[0]} has {cause}")
        return columns

    def _pieces(self, first: int, last: int) -> Iterator[NDArray]:
        for start in range(first, max(last, first + 1), self._rows_per_read):
            yield self.file.floats(self._table, start, min(start + self._rows_per_read, last))

    def _stored_grid(self) -> Grid | None:
        if (text := self.file.attribute("grid")) is None:
            return None
        try:
            values = json.loads(text)
        except (TypeError, ValueError):
            raise self.file.error("the attribute grid is not JSON") from None
        return Grid.read(values, f"{self.file.path}: grid")

    @abstractmethod
    def _check_rows(self, shape: tuple[int, ...]) -> None:
        """Refuse a table of another shape."""

    @abstractmethod
    def _count(self, rows: NDArray) -> NDArray:
        """The number of cells in each row."""

    @abstractmethod
    def _cells(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The energies (N,) and positions (N, 3) in the rows."""


class ShowerWriter(HDF5Writer, ABC):
    """Appends showers to a new file. A layout says how cells become rows."""

    table: str
    cluster_columns: int

    def __init__(self, path: Path, grid: Grid) -> None:
        super().__init__(path, FORMAT_VERSION, grid=grid.model_dump_json())
        self.grid = grid
        nothing = np.empty(0, int)
        particles = dict.fromkeys(("momentum", "theta", "phi"), nothing)
        self.append(particles, nothing, np.empty((0, 3), int), nothing)

    def append(
        self, particles: Mapping[str, ArrayLike], shower: NDArray, cell: NDArray, energy: NDArray
    ) -> None:
        """Add showers: each one's momentum, theta and phi, and the result of `Grid.read_out`."""
        count = np.size(particles["momentum"])
        totals = np.bincount(shower, energy, count), np.bincount(shower, minlength=count)
        cluster = np.column_stack([particles["momentum"], particles["theta"], *totals])
        self.extend(self.table, self._rows(shower, cell, energy, count))
        self.extend("cluster", cluster[:, : self.cluster_columns].astype(np.float32))
        self.extend("phi", np.asarray(particles["phi"], np.float32))

    @abstractmethod
    def _rows(self, shower: NDArray, cell: NDArray, energy: NDArray, count: int) -> NDArray:
        """A padded row for each of `count` showers."""
