"""NuML files, which NuGraph reads: tables of hits, of energy deposits and of particles."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.event_runs import EventRuns, find_runs, row_blocks
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import Labels, view_names
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.reader import Reader
from pyg_hep.schema import MAX_EVENT_HITS, NOISE_CLASS, NONE, NOVA_CLASSES, WIRE_VIEWS

__all__ = ["NumlFile"]

_HITS, _DEPOSITS, _PARTICLES, _EVENTS = (f"{n}_table" for n in ("hit", "edep", "particle", "event"))
_MAX_TRUTH_ROWS = 5_000_000
_ELECTROMAGNETIC = 11, 22
# By particle code, without its sign. A hit with no deposit is given 0.
_CODES = {0: 0, 13: 1, 11: 2, 2212: 3, 22: 4, 211: 5, 321: 6}
_LABELS = Labels((*NOVA_CLASSES, "kaon", "other"), {str(k): n for k, n in _CODES.items()}, 7)
assert _LABELS.classes[0] == NOISE_CLASS


class NumlFile(Reader):
    """A hit belongs to the particle of its largest deposit, and is background if it has none.

    An electron or photon whose parent is one too belongs to that parent, so a shower is one prong.
    """

    format = "NuML"
    file: HDF5File

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It has `hit_table`."""
        return _HITS in file.names()

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        names = file.names()
        self._labels = _LABELS.chosen(options.classes)
        self.views = view_names(len(options.views or WIRE_VIEWS), self)
        self.classes = self._labels.classes
        truth = _DEPOSITS in names or _PARTICLES in names
        columns = "local_plane", "local_wire", "local_time", "integral", *["hit_id"] * truth
        keys, ptr = self._runs(_HITS, "hits", MAX_EVENT_HITS, *columns)
        sizes = np.diff(ptr)
        if "event_id" in file.names(_EVENTS):
            listed = self._runs(_EVENTS, "rows", _MAX_TRUTH_ROWS).keys
            empty = listed[EventRuns(keys, ptr).rows_of(listed)[1] == 0]
            keys, sizes = np.concatenate([keys, empty]), np.pad(sizes, (0, len(empty)))
        self._keys, self._truth = keys, {}
        self.set_events(sizes)
        if truth:
            self._energy = "energy" if "energy" in file.names(_DEPOSITS) else "energy_fraction"
            for table, rows, *columns in (  # type: ignore[assignment]
                (_DEPOSITS, "deposits", "hit_id", "g4_id", self._energy),
                (_PARTICLES, "particles", "g4_id", "parent_id", "type"),
            ):
                runs = self._runs(table, rows, _MAX_TRUTH_ROWS, *columns)
                self._truth[table] = runs.rows_of(keys)

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """`pos` is (time, wire), since the views share the time."""
        rows = int(self.ptr[first]), int(self.ptr[last])
        view = self.file.integers(f"{_HITS}/local_plane", *rows).ravel()
        cause = f"the local_plane {{}}, but {len(self.views)} views; name them all with --views"
        self.refuse((view < 0) | (view >= len(self.views)), first, cause, view)
        time, wire, value = (
            self.file.floats(f"{_HITS}/{name}", *rows).ravel()
            for name in ("local_time", "local_wire", "integral")
        )
        hits = {"view": view.astype(np.int8), "pos": np.column_stack([time, wire]), "x": value}
        if self._truth:
            event = np.repeat(np.arange(last - first), np.diff(self.ptr[first : last + 1]))
            hit = _keys(event, self.file.integers(f"{_HITS}/hit_id", *rows).ravel())
            hits |= self._truth_of(hit, first, last)
        keys = self._keys[first:last].T.copy()
        return dict(zip(("run", "subrun", "evt"), keys, strict=True)), hits

    def _truth_of(self, hit: NDArray, first: int, last: int) -> dict[str, NDArray]:
        event, deposits = self._rows(_DEPOSITS, first, last, "hit_id", "g4_id", self._energy)
        hit_id, track, energy = deposits
        if np.isnan(energy).any():
            raise self.file.error(f"event {first + event[np.isnan(energy)][0]} has a NaN deposit")
        # LArSoft gives a shower's untracked particles the negative number of their ancestor.
        owner, track = _keys(event, hit_id), np.abs(track)
        largest = _largest_of_each(owner, energy, track)
        deposit = _find(owner[largest], hit)
        track_key = np.append(_keys(event, track)[largest], NONE)[deposit]

        event, (own, parent, code) = self._rows(
            _PARTICLES, first, last, "g4_id", "parent_id", "type"
        )
        own, code = _keys(event, own), np.abs(code)
        head = _shower_heads(_find(own, _keys(event, parent)), np.isin(code, _ELECTROMAGNETIC))
        particle = np.append(head, NONE)[_find(own, track_key)]
        label = self._labels.of(np.append(code, 0)[particle], self, first, "particle type")
        known, noise = particle != NONE, deposit == NONE
        prong = np.where(known, np.append(own, NONE)[particle], track_key) & 0xFFFFFFFF
        return {"y": np.where(known | noise, label, NONE), "prong": np.where(noise, NONE, prong)}

    def _rows(
        self, table: str, first: int, last: int, *names: str
    ) -> tuple[NDArray, list[NDArray]]:
        """The event of each row of these events, and its columns. Tables may differ in order."""
        start, count = (column[first:last] for column in self._truth[table])
        event = np.repeat(np.arange(last - first), count)
        start, stop = start[count > 0], (start + count)[count > 0]
        breaks = np.flatnonzero(start[1:] != stop[:-1])
        spans = [(0, 0)]
        if len(start):
            spans = list(zip(start[np.r_[0, breaks + 1]], stop[np.r_[breaks, -1]], strict=True))
        columns = []
        for name in names:
            read = self.file.floats if name == self._energy else self.file.integers
            columns.append(np.concatenate([read(f"{table}/{name}", *s) for s in spans]).ravel())
        return event, columns

    def _runs(self, table: str, rows: str, limit: int, *columns: str) -> EventRuns:
        key = f"{table}/event_id"
        length = self.file.table_length(key, 3)
        self.file.common_length([f"{table}/{name}" for name in columns], **{key: length})
        blocks = (self.file.integers(key, *block) for block in row_blocks(length))
        return find_runs(blocks, self.file, rows, limit)


def _keys(event: NDArray, number: NDArray) -> NDArray:
    return event << 32 | number & 0xFFFFFFFF


def _find(keys: NDArray, wanted: NDArray) -> NDArray:
    """The row of each wanted key, or -1."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    row = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[row] == wanted, row, NONE)


def _largest_of_each(owner: NDArray, energy: NDArray, track: NDArray) -> NDArray:
    """The row of each owner's largest energy. In a tie, the lowest track wins."""
    rows = np.argsort(owner, kind="stable")
    for merit in energy, -track:
        if not len(rows):
            break
        starts = np.flatnonzero(np.diff(owner[rows], prepend=NONE))
        best = np.maximum.reduceat(merit[rows], starts)
        rows = rows[merit[rows] == np.repeat(best, np.diff(starts, append=len(rows)))]
    return rows


def _shower_heads(parent: NDArray, electromagnetic: NDArray) -> NDArray:
    """Each particle's first ancestor in an unbroken line of electrons and photons, or itself."""
    joins = (parent != NONE) & electromagnetic & electromagnetic[parent]
    head = np.where(joins, parent, np.arange(len(parent)))
    for _ in range(len(parent).bit_length()):  # bounded, since a damaged file may have a cycle
        if np.array_equal(further := head[head], head):
            break
        head = further
    return head
