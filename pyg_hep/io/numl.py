"""NuML files, which NuGraph reads: tables of hits, of energy deposits and of particles."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.event_runs import EventRuns, find_runs, row_blocks
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import Labels, view_names
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.reader import Reader
from pyg_hep.schema import MAX_EVENT_HITS, NONE, NOVA_CLASSES, WIRE_VIEWS

__all__ = ["NumlFile"]

_HITS, _DEPOSITS, _PARTICLES, _EVENTS = (f"{n}_table" for n in ("hit", "edep", "particle", "event"))
_MAX_TRUTH_ROWS = 5_000_000
# Numbers are looked up in a table, unless that would have more than this many slots for each.
_DENSE_SLOTS = 64
_ELECTROMAGNETIC = 11, 22
# By particle code, without its sign. A hit with no deposit is given 0.
_CODES = {0: 0, 13: 1, 11: 2, 2212: 3, 22: 4, 211: 5, 321: 6}
_LABELS = Labels((*NOVA_CLASSES, "kaon", "other"), {str(k): n for k, n in _CODES.items()}, 7)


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
        self._labels = _LABELS.chosen(self)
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
            hit_id = self.file.integers(f"{_HITS}/hit_id", *rows).ravel()
            hits |= self._truth_of(event, hit_id, first, last)
        keys = self._keys[first:last].T.copy()
        return dict(zip(("run", "subrun", "evt"), keys, strict=True)), hits

    def _truth_of(self, event: NDArray, hit: NDArray, first: int, last: int) -> dict[str, NDArray]:
        track = self._largest_deposits(event, hit, first, last)
        names = "g4_id", "parent_id", "type"
        own_event, (own, parent, code) = self._rows(_PARTICLES, first, last, *names)
        find, code = _finder(own_event, own), np.abs(code)
        head = _shower_heads(find(own_event, parent), np.isin(code, _ELECTROMAGNETIC))
        # The extra last rows are for a track that is not listed, and for no track.
        label = self._labels.of_distinct([*(codes := np.unique(code)).tolist(), 0])
        if (label < NONE).any():
            raise self.file.error("expected --classes as NAME=CODE,CODE, with particle codes")
        label = np.r_[label[np.searchsorted(codes, code)][head], label[-1], NONE]
        particle = np.where(track == NONE, len(own), find(event, track))
        prong = np.where(particle == NONE, track, np.r_[own[head], NONE, NONE].take(particle))
        return {"y": label.take(particle), "prong": prong}

    def _largest_deposits(self, event: NDArray, hit: NDArray, first: int, last: int) -> NDArray:
        """The track of each hit's largest deposit, or -1. In a tie, the lowest track wins."""
        names = "hit_id", "g4_id", self._energy
        own_event, (owner, track, energy) = self._rows(_DEPOSITS, first, last, *names)
        if (bad := np.isnan(energy)).any():
            raise self.file.error(f"event {first + own_event[bad][0]} has a NaN deposit")
        find, none = _finder(event, hit), np.iinfo(np.int64).max
        row = find(own_event, owner)
        most, lowest = np.full(len(hit) + 1, -np.inf, energy.dtype), np.full(len(hit) + 1, none)
        np.maximum.at(most, row, energy)
        # LArSoft gives a shower's untracked particles the negative number of their ancestor.
        np.minimum.at(lowest, row, np.where(energy == most.take(row), np.abs(track), none))
        lowest[lowest == none] = NONE
        return lowest.take(find(event, hit))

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
        blocks = (self.file.read(key, *block) for block in row_blocks(length))
        return find_runs(blocks, key, self.file, rows, limit)


def _finder(event: NDArray, number: NDArray) -> Callable[[NDArray, NDArray], NDArray]:
    """A function that gives the row of other (event, number) pairs, or -1."""
    low, high, last = number.min(initial=0) - 1, number.max(initial=0) + 1, event.max(initial=0) + 1
    span = int(high) - int(low) + 1

    def keys(events: NDArray, numbers: NDArray) -> NDArray:
        return np.minimum(events, last) * span + (numbers.clip(low, high) - low)

    own = keys(event, number)
    if (size := span * (int(last) + 1)) <= _DENSE_SLOTS * (len(own) + 1):
        table = np.full(size, NONE)
        table[own] = np.arange(len(own))
        return lambda *pairs: table.take(keys(*pairs))
    order = np.r_[np.argsort(own, kind="stable"), NONE]
    known = np.r_[own[order[:-1]], NONE]

    def search(events: NDArray, numbers: NDArray) -> NDArray:
        place = np.searchsorted(known[:-1], wanted := keys(events, numbers))
        return np.where(known[place] == wanted, order[place], NONE)

    return search


def _shower_heads(parent: NDArray, electromagnetic: NDArray) -> NDArray:
    """Each particle's first ancestor in an unbroken line of electrons and photons, or itself."""
    joins = (parent != NONE) & electromagnetic & electromagnetic[parent]
    head = np.where(joins, parent, np.arange(len(parent)))
    for _ in range(len(parent).bit_length()):  # bounded, since a damaged file may have a cycle
        if np.array_equal(further := head[head], head):
            break
        head = further
    return head
