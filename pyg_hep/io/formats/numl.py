"""NuML files, which NuGraph reads: tables of hits, of energy deposits and of particles."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.event_runs import EventRuns, find_runs, row_blocks
from pyg_hep.io.formats.numl_labels import Particles, label_particles, shower_heads
from pyg_hep.io.formats.numl_writer import FORMAT_VERSION
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hits import unknown_event_truth
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import Labels, is_whole, view_names
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.reader import Reader
from pyg_hep.schema import (
    EVENT_CLASSES,
    MAX_EVENT_HITS,
    NONE,
    NOVA_CLASSES,
    WIRE_CLASSES,
    WIRE_VIEWS,
)

__all__ = ["NumlFile"]

_HITS, _DEPOSITS, _PARTICLES, _EVENTS = (f"{n}_table" for n in ("hit", "edep", "particle", "event"))
_MAX_TRUTH_ROWS = 5_000_000
_FIRST_ROWS = 10_000
# Numbers are looked up in a table, unless that would have more than this many slots for each.
_DENSE_SLOTS = 64
_ANCESTRY = {"momentum", "start_process"}
_NUGRAPH_LABELS = Labels.named(WIRE_CLASSES)
# By particle code, without its sign. A hit with no deposit is given 0.
_CODES = {0: 0, 13: 1, 11: 2, 2212: 3, 22: 4, 211: 5, 321: 6}
_SPECIES = Labels((*NOVA_CLASSES, "kaon", "other"), {str(k): n for k, n in _CODES.items()}, 7)
_CC_CLASSES = {12: EVENT_CLASSES.index("cc_nue"), 14: EVENT_CLASSES.index("cc_numu")}
_CHAMBERS = "tpc", "cryo", "cryostat"
_LOCAL = ("local_plane", "local_time", "local_wire"), ("plane", "time", "wire")
_GLOBAL = ("global_plane", "global_time", "global_wire"), ("view", "drift", "proj")
_WIRES = "nu_vtx_wire_pos"
_TIME = "nu_vtx_wire_time"


class NumlFile(Reader):
    """A hit belongs to the particle of its largest deposit, and is background if it has none.

    Particles get NuGraph's labels. They are classed by species instead if the user's classes ask
    for that, or if the file lacks their momentum or their process.
    """

    format = "NuML"
    file: HDF5File

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It has `hit_table`."""
        return _HITS in file.names()

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        file.require_version(FORMAT_VERSION)
        names = file.names()
        truth = _DEPOSITS in names or _PARTICLES in names
        has_ancestry = not truth or set(file.names(_PARTICLES)) >= _ANCESTRY
        self._by_species = not has_ancestry or _asks_for_species(options)
        self._labels = (_SPECIES if self._by_species else _NUGRAPH_LABELS).chosen(self)
        self.views = view_names(len(options.views or WIRE_VIEWS), self)
        self.classes = self._labels.classes
        self._chambers = [name for name in _CHAMBERS if self._varies(name)]
        self._places = self._choose_places()
        columns = [*self._places, "integral", *self._chambers]
        if truth:
            columns.append("hit_id")
        keys, ptr = self._runs(_HITS, "hits", MAX_EVENT_HITS, *columns)
        sizes = np.diff(ptr)
        self._truth = {}
        if "event_id" in file.names(_EVENTS):
            known = {"is_cc", "nu_pdg", "nu_energy", _TIME} & set(file.names(_EVENTS))
            listed = self._runs(_EVENTS, "rows", _MAX_TRUTH_ROWS, *sorted(known))
            empty = listed.keys[EventRuns(keys, ptr).rows_of(listed.keys)[1] == 0]
            keys = np.concatenate([keys, empty])
            sizes = np.pad(sizes, (0, len(empty)))
            if known:
                self._truth[_EVENTS] = listed.rows_of(keys)
        self._keys = keys
        self.set_events(sizes)
        if truth:
            self._energy = "energy" if "energy" in file.names(_DEPOSITS) else "energy_fraction"
            for table, rows, *columns in (
                (_DEPOSITS, "deposits", "hit_id", "g4_id", self._energy),
                (_PARTICLES, "particles", "g4_id", "parent_id", "type"),
            ):
                runs = self._runs(table, rows, _MAX_TRUTH_ROWS, *columns)
                self._truth[table] = runs.rows_of(keys)

    def has_feature(self, name: str) -> bool:
        """Any column of `hit_table` can be one."""
        return name in self.file.names(_HITS)

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """`pos` is (time, wire), since the views share the time."""
        rows = int(self.ptr[first]), int(self.ptr[last])
        view = self.file.integers(f"{_HITS}/{self._places[0]}", *rows).ravel()
        cause = (
            f"the {self._places[0]} {{}}, but {len(self.views)} views; name them all with --views"
        )
        self.refuse((view < 0) | (view >= len(self.views)), first, cause, view)
        time, wire, value, *features = (
            self.file.read(f"{_HITS}/{name}", *rows).ravel()
            for name in (*self._places[1:], "integral", *self.features)
        )
        event = np.repeat(np.arange(last - first), np.diff(self.ptr[first : last + 1]))
        for name in self._chambers if self._places in _LOCAL else ():
            chamber = self.file.integers(f"{_HITS}/{name}", *rows).ravel()
            self.refuse(
                (np.diff(chamber, prepend=0) != 0) & (np.diff(event, prepend=-1) == 0),
                first,
                f"hits of more than one {name}, whose local wires and times would land on each "
                f"other; add global_plane, global_wire and global_time, or view, proj and drift",
            )
        hits = {"view": view.astype(np.int8), "pos": np.column_stack([time, wire]), "x": value}
        hits |= dict(zip(self.features, features, strict=True))
        if _DEPOSITS in self._truth:
            hit_id = self.file.integers(f"{_HITS}/hit_id", *rows).ravel()
            hits |= self._truth_of(event, hit_id, first, last)
        events = dict(zip(("run", "subrun", "evt"), self._keys[first:last].T.copy(), strict=True))
        return events | (self._event_truth(first, last) if _EVENTS in self._truth else {}), hits

    def _varies(self, name: str) -> bool:
        """Whether `hit_table` has this column, with more than one value."""
        if not self.has_feature(name):
            return False
        path = f"{_HITS}/{name}"
        blocks = (
            self.file.read(path, *block) for block in row_blocks(self.file.column_length(path))
        )
        first = self.file.read(path, 0, 1)
        return any((block != first).any() for block in blocks)

    def _choose_places(self) -> tuple[str, ...]:
        """The columns of view, time and wire. Local ones are preferred if they say the same."""
        several = self._chambers or self._is_of_a_later_chamber()
        choices = (*_GLOBAL, *_LOCAL) if several else (_LOCAL[0], *_GLOBAL, _LOCAL[1])
        for columns in choices:
            if all(map(self.has_feature, columns)):
                return columns
        listed = "; or ".join(", ".join(columns) for columns in (_LOCAL[0], *_GLOBAL))
        missing = next(name for name in _LOCAL[0] if not self.has_feature(name))
        raise self.file.error(f"has no {_HITS}/{missing}; expected its hits' places as {listed}")

    def _is_of_a_later_chamber(self) -> bool:
        """A small file may hold one chamber of several, and must be read as the others are."""
        columns = *_LOCAL[0], *_GLOBAL[0]
        if not (any(map(self.has_feature, _CHAMBERS)) and all(map(self.has_feature, columns))):
            return False
        rows = [self.file.read(f"{_HITS}/{name}", 0, _FIRST_ROWS) for name in columns]
        return not all(map(np.array_equal, rows[:3], rows[3:], strict=True))

    def _truth_of(self, event: NDArray, hit: NDArray, first: int, last: int) -> dict[str, NDArray]:
        track = self._largest_deposits(event, hit, first, last)
        own_event, read = self._rows(_PARTICLES, first, last)
        own = read("g4_id", "integers")
        code = np.abs(read("type", "integers"))
        find = _finder(own_event, own)
        parent = find(own_event, read("parent_id", "integers"))
        if self._by_species:
            head = shower_heads(parent, code)
            kinds, kind = np.unique(code[head], return_inverse=True)
            label = self._labels.of_distinct([*kinds.tolist(), 0])
        else:
            ancestry = read("momentum", "floats"), read("start_process", "words")
            kind, head = label_particles(Particles(parent, code, *ancestry))
            label = self._labels.of_distinct([*WIRE_CLASSES, WIRE_CLASSES[0]])
        if (label < NONE).any():
            raise self.file.error("expected --classes as NAME=CODE,CODE, with particle codes")
        # The extra last rows are for no track, and for a track that is not listed.
        label = np.r_[label[kind], label[-1], NONE]
        prong = np.r_[np.where(head == NONE, NONE, own[head]), NONE, NONE]
        particle = np.where(track == NONE, len(own), find(event, track))
        prong = np.where(particle == NONE, track, prong.take(particle))
        return {"y": label.take(particle), "prong": prong}

    def _event_truth(self, first: int, last: int) -> dict[str, NDArray]:
        """What the table of events has. An event with several rows gets its first."""
        truth = unknown_event_truth(last - first, len(self.views))
        names = self.file.names(_EVENTS)
        event, read = self._rows(_EVENTS, first, last)
        event, rows = np.unique(event, return_index=True)
        if "nu_energy" in names:
            truth["energy"][event] = read("nu_energy", "floats")[rows]
        if {"is_cc", "nu_pdg"} <= set(names):
            flavour = np.abs(read("nu_pdg", "integers"))
            charged = np.select([flavour == c for c in _CC_CLASSES], [*_CC_CLASSES.values()], NONE)
            neutral = np.where(np.isin(flavour, (12, 14, 16)), EVENT_CLASSES.index("nc"), NONE)
            truth["event_class"][event] = np.where(read("is_cc", "integers"), charged, neutral)[
                rows
            ]
        # The stored vertex is in one chamber's wires and ticks.
        has_vertex = self._places in _LOCAL and {_WIRES, _TIME} <= set(names)
        if has_vertex and self.file.shape(f"{_EVENTS}/{_WIRES}")[1:] == (len(self.views),):
            truth["vertex"][event, :, 1] = read(_WIRES, "floats", len(self.views))[rows]
            truth["vertex"][event, :, 0] = read(_TIME, "floats")[rows, None]
            # That time may be on another clock than the hits'. The primaries' is on theirs.
            if _PARTICLES in self._truth and "start_wire_time" in self.file.names(_PARTICLES):
                event, read = self._rows(_PARTICLES, first, last)
                primary = read("parent_id", "integers") == 0
                event, rows = np.unique(event[primary], return_index=True)
                truth["vertex"][event, :, 0] = read("start_wire_time", "floats")[primary][
                    rows, None
                ]
        return truth

    def _largest_deposits(self, event: NDArray, hit: NDArray, first: int, last: int) -> NDArray:
        """The track of each hit's largest deposit, or -1. In a tie, the lowest track wins."""
        own_event, read = self._rows(_DEPOSITS, first, last)
        owner = read("hit_id", "integers")
        track = read("g4_id", "integers")
        energy = read(self._energy, "floats")
        if (bad := np.isnan(energy)).any():
            raise self.file.error(f"event {first + own_event[bad][0]} has a NaN deposit")
        find = _finder(event, hit)
        none = np.iinfo(np.int64).max
        row = find(own_event, owner)
        most = np.full(len(hit) + 1, -np.inf, energy.dtype)
        lowest = np.full(len(hit) + 1, none)
        np.maximum.at(most, row, energy)
        # LArSoft gives a shower's untracked particles the negative number of their ancestor.
        np.minimum.at(lowest, row, np.where(energy == most.take(row), np.abs(track), none))
        lowest[lowest == none] = NONE
        return lowest.take(find(event, hit))

    def _rows(self, table: str, first: int, last: int) -> tuple[NDArray, Callable[..., NDArray]]:
        """The event of each row of these events, and a function that reads a column of them.

        Tables may differ in the order of their events.
        """
        start, count = (column[first:last] for column in self._truth[table])
        event = np.repeat(np.arange(last - first), count)
        start, stop = start[count > 0], (start + count)[count > 0]
        breaks = np.flatnonzero(start[1:] != stop[:-1])
        spans = [(0, 0)]
        if len(start):
            spans = list(zip(start[np.r_[0, breaks + 1]], stop[np.r_[breaks, -1]], strict=True))

        def read(name: str, kind: str, width: int = 1) -> NDArray:
            parts = [getattr(self.file, kind)(f"{table}/{name}", *span) for span in spans]
            if (rows := np.concatenate(parts)).size != len(event) * width:
                raise self.file.error(f"{table}/{name} does not have as many rows as its table")
            return rows.reshape(len(event), width) if width > 1 else rows.ravel()

        return event, read

    def _runs(self, table: str, rows: str, limit: int, *columns: str) -> EventRuns:
        key = f"{table}/event_id"
        length = self.file.table_length(key, 3)
        self.file.common_length([f"{table}/{name}" for name in columns], **{key: length})
        blocks = (self.file.read(key, *block) for block in row_blocks(length))
        return find_runs(blocks, key, self.file, rows, limit)


def _finder(event: NDArray, number: NDArray) -> Callable[[NDArray, NDArray], NDArray]:
    """A function that gives the row of other (event, number) pairs, or -1."""
    low = number.min(initial=0) - 1
    high = number.max(initial=0) + 1
    last = event.max(initial=0) + 1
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


def _asks_for_species(options: ReadOptions) -> bool:
    """Whether the user's classes name a particle code, or a species that NuGraph lacks."""
    species = set(_SPECIES.classes) - set(WIRE_CLASSES)
    return any(is_whole(label) or label.casefold() in species for label in options.class_labels())
