"""step2point files: Geant4's steps, which reading merges into cells."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import FreeCells
from pyg_hep.io.event_runs import EventRuns, find_runs, row_blocks
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.numbers import as_floats
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.particles import from_vectors
from pyg_hep.io.reader import Reader

__all__ = ["Step2PointFile"]

_EVENT, _ENERGY, _POSITION, _CELL = (
    f"steps/{name}" for name in ("event_id", "energy", "position", "cell_id")
)
_MAX_STEPS = 20_000_000
_READ_STEPS = 1 << 18


class Step2PointFile(Reader):
    """A cell has the sum of its steps' energies, at their energy-weighted mean position.

    In a file with no `cell_id`, each step is a point of its own.
    """

    format = "step2point"
    geometry = FreeCells()
    file: HDF5File

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It has the group `steps`."""
        return "steps" in file.names()

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        lengths = {_POSITION: file.table_length(_POSITION, 3)}
        self._has_cells = "cell_id" in file.names("steps")
        columns = [_EVENT, _ENERGY, _CELL] if self._has_cells else [_EVENT, _ENERGY]
        steps = self._runs(_EVENT, file.common_length(columns, **lengths), "steps")
        keys, self._steps, self._particles = *steps, {}
        if "primary" in file.names():
            lengths = {"primary/momentum": file.table_length("primary/momentum", 3)}
            count = file.common_length(["primary/event_id"], **lengths)
            primaries = self._runs("primary/event_id", count, "primaries")
            # A particle that left no step still makes a shower.
            empty = primaries.keys[steps.rows_of(primaries.keys)[1] == 0]
            keys = np.concatenate([keys, empty])
            self._steps = np.pad(steps.ptr, (0, len(empty)), "edge")
            row, counts = primaries.rows_of(keys)
            if (counts == 1).all():
                self._particles = from_vectors(file.floats("primary/momentum")[row])
                if "pdg" in file.names("primary"):
                    file.common_length(["primary/pdg"], **lengths)
                    self._particles["pdg"] = file.integers("primary/pdg").ravel()[row]
        sizes = [
            len(np.unique(cells))
            for first, last in self._pieces(0, len(keys))
            for cells in self._cell_ids(first, last)
        ]
        self.set_events(np.array(sizes, np.int64), keys[:, 0])

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The cells in the order of their `cell_id`."""
        pieces = [self._merged(*piece) for piece in self._pieces(first, last)]
        columns = map(np.concatenate, zip(*pieces, strict=True))
        hits = dict(zip(("pos", "x", "cell_id"), columns, strict=True))
        if not self._has_cells:
            del hits["cell_id"]
        return {name: column[first:last] for name, column in self._particles.items()}, hits

    def _pieces(self, first: int, last: int) -> list[tuple[int, int]]:
        block = self._steps[first:last] // _READ_STEPS
        cuts = (first + 1 + np.flatnonzero(np.diff(block))).tolist()
        return list(zip([first, *cuts], [*cuts, last], strict=True))

    def _cell_ids(self, first: int, last: int) -> list[NDArray]:
        """Each event's steps' cells, with all 64 bits."""
        ptr = self._steps[first : last + 1]
        if not self._has_cells:
            return [np.arange(count, dtype=np.uint64) for count in np.diff(ptr)]
        stored = self.file.read(_CELL, ptr[0], ptr[-1]).ravel()
        if stored.dtype.kind == "f":
            stored = self.file.integers(_CELL, ptr[0], ptr[-1]).ravel()
        return np.split(stored.astype(np.uint64), ptr[1:] - ptr[0])[:-1]

    def _merged(self, first: int, last: int) -> tuple[NDArray, NDArray, NDArray]:
        rows = self._steps[first], self._steps[last]
        ids = [np.empty(0, np.uint64)]
        cells = [np.empty(0, np.int64)]
        count = 0
        for own in self._cell_ids(first, last):
            distinct, inverse = np.unique(own, return_inverse=True)
            ids.append(distinct)
            cells.append(inverse + count)
            count += len(distinct)
        cell = np.concatenate(cells)
        energy = self.file.floats(_ENERGY, *rows).ravel()
        # Steps with no energy count equally in a cell that has no others.
        weight = np.abs(energy, dtype=np.float64) + 1e-100
        with np.errstate(invalid="ignore"):
            at = self.file.floats(_POSITION, *rows).T
            sums = np.column_stack([np.bincount(cell, weight * along, count) for along in at])
            pos = sums / np.bincount(cell, weight, count)[:, None]
        total = np.bincount(cell, energy, count)
        return as_floats(pos), as_floats(total), np.concatenate(ids).view(np.int64)

    def _runs(self, name: str, length: int, rows: str) -> EventRuns:
        blocks = (self.file.read(name, *block).reshape(-1, 1) for block in row_blocks(length))
        return find_runs(blocks, name, self.file, rows, _MAX_STEPS)
