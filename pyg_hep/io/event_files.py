"""Events from one or many files, as NumPy columns."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import EPIC, Calorimeter, FreeCells, PixelMap
from pyg_hep.io.hits import HitColumns, cut_into_runs, pointers, unknown_event_truth
from pyg_hep.io.reader import Reader
from pyg_hep.io.species import UNKNOWN, Particle, code_of
from pyg_hep.schema import EVENT_TRUTH, NONE

__all__ = ["EventFiles"]

# Reading across a gap of this many hits is cheaper than starting another read.
_GAP_HITS = 2_000
_BLOCK_HITS = 1 << 18
_BLOCK_EVENTS = 1 << 12
_MAX_OPEN_FILES = 16
_SAMPLE_RUNS = 12
_MEANINGS = {
    "y": "true classes",
    "prong": "true prongs",
    "momentum": "each particle's momentum",
    "theta": "its angle",
}


class EventFiles:
    """The events of several readers as one sequence. `EventDataset` adds PyG to it."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._indices: Sequence[int] | None = None  # PyG sets it, for a subset
        self.readers = list(readers)
        first = readers[0]
        self.optional = _optional(readers)
        """The attributes that not every file has, such as `y` and `prong`."""
        for reader in readers[1:]:
            if _contents(reader) != _contents(first) or reader.geometry != first.geometry:
                raise reader.file.error(
                    f"has {_contents(reader)}, but {first.file.path} has {_contents(first)}"
                )
        # One file may lack a rare class. A word that all lack, while labels are lost, is a slip.
        unmatched = frozenset.intersection(*(reader.unmatched_classes for reader in readers))
        if unmatched and any(reader.drops_labels for reader in readers):
            raise first.file.error(
                f"classes: no label is {min(unmatched)}; `info` without --classes lists the labels"
            )
        self.format = ", ".join(dict.fromkeys(reader.format for reader in readers))
        self.geometry = first.geometry
        self.views = first.views
        self.options = first.options
        self.classes = tuple(dict.fromkeys(name for reader in readers for name in reader.classes))
        self.paths = [reader.file.path for reader in readers]
        self._file_ptr = pointers(np.array([len(reader.ptr) - 1 for reader in readers]))
        self._sizes = np.concatenate([np.diff(reader.ptr) for reader in readers])
        self._open_files: dict[int, None] = {}

    def __len__(self) -> int:
        return len(self._sizes if self._indices is None else self._indices)

    @property
    def name(self) -> str:
        """The files, for a message."""
        others = len(self.paths) - 1
        return str(self.paths[0]) + (f" (and {others} more)" if others else "")

    @property
    def inputs(self) -> list[Path]:
        """Every file that is read, which no output may replace."""
        binning = self.options.binning
        return [*self.paths, binning] if isinstance(binning, Path) else [*self.paths]

    @property
    def features(self) -> tuple[str, ...]:
        """The further numbers that each hit has, beside `pos` and `x`."""
        return self.readers[0].features

    @property
    def are_voxels(self) -> bool:
        """Whether its cells are the coarse voxels of an image."""
        return self.readers[0].are_voxels or self.geometry == EPIC.voxels()

    @property
    def sizes(self) -> NDArray:
        """Hits in each event."""
        return self._sizes if self._indices is None else self._sizes[np.array(self._indices, int)]

    def columns(self, events: ArrayLike) -> HitColumns:
        """Events, by position or by mask, as NumPy columns. No transform applies."""
        selection = range(len(self)) if self._indices is None else self._indices
        chosen = np.asarray(events).reshape(-1)
        if chosen.dtype == bool:
            chosen = np.arange(len(selection))[chosen]
        if self._indices is None and chosen.size and 0 <= chosen.min() <= chosen.max() < len(self):
            return self._read(chosen.astype(np.int64, casting="same_kind"))
        return self._read(np.array([selection[event] for event in chosen.tolist()], np.int64))

    def has_distinct_numbers(self) -> bool:
        """Whether no two events share an `event_id`."""
        numbers = np.concatenate([reader.event_ids for reader in self.readers])
        numbers = numbers if self._indices is None else numbers[np.array(self._indices, int)]
        return len(np.unique(numbers)) == len(numbers)

    def blocks(self, most_events: int = _BLOCK_EVENTS) -> Iterator[HitColumns]:
        """All events in order, as NumPy columns of bounded size."""
        runs = cut_into_runs(self.sizes, _BLOCK_HITS, min(most_events, _BLOCK_EVENTS))
        return map(self.columns, runs)

    def as_seen(self, columns: HitColumns) -> HitColumns:
        """These events as a network sees them. Only a data set has a transform to apply."""
        return columns

    def sample(self, most_events: int, most_hits: int) -> HitColumns:
        """Events that are spread evenly over the files, as a network sees them."""
        fitting = int(most_hits * len(self) / max(self.sizes.sum(), 1)) + 1
        count = min(len(self), most_events, fitting)
        # In runs, since a compressed file is slow to read in many places.
        runs = np.array_split(np.arange(len(self)), max(min(count, _SAMPLE_RUNS), 1))
        run_length = -(-count // len(runs))
        return self.as_seen(self.columns(np.concatenate([run[:run_length] for run in runs])))

    def close(self) -> None:
        """Release the files until they are next read."""
        for reader in self.readers:
            reader.file.close()

    def with_classes(self, classes: Sequence[str], owner: str) -> Self:
        """The same events, with `y` indexing the classes of `owner`, which must include ours."""
        if "y" in self.optional and not set(self.classes) <= set(classes):
            raise InputError(
                f"{self.name}: has the classes {', '.join(self.classes)}, but {owner} has "
                f"{', '.join(classes)}; name the file's with --classes"
            )
        renamed = copy.copy(self)
        renamed.classes = tuple(classes)
        return renamed

    def with_particle(self, particle: Particle | None) -> Self:
        """The same showers, as if they had been opened with the option `particle`."""
        if particle is None:
            return self
        named = copy.copy(self)
        named.readers = [reader.with_particle(code_of(particle)) for reader in self.readers]
        named.options = named.readers[0].options
        named.optional = _optional(named.readers)
        return named

    def has_feature(self, name: str) -> bool:
        """Whether every file could give this number for each hit."""
        return all(reader.has_feature(name) for reader in self.readers)

    def with_features(self, names: Sequence[str], purpose: str) -> Self:
        """The same events, whose hits also have these features."""
        if set(names) <= set(self.features):
            return self
        widened = copy.copy(self)
        widened.readers = [reader.with_features(names, purpose) for reader in self.readers]
        widened.optional = tuple(sorted({*self.optional, *names}))
        return widened

    def require_map(self, purpose: str, truth: bool = False) -> PixelMap:
        """The size of the views. Refuses showers and, if asked, files that lack truth."""
        if not isinstance(self.geometry, PixelMap):
            raise InputError(f"{self.name}: holds showers, but {purpose} needs multi-view events")
        if truth:
            self.require_fields(purpose, "y", "prong")
        return self.geometry

    def require_showers(self, purpose: str, particles: bool = True) -> Calorimeter | FreeCells:
        """The calorimeter. Refuses multi-view events and, if asked, showers with no particle."""
        if isinstance(self.geometry, PixelMap):
            raise InputError(f"{self.name}: holds multi-view events, but {purpose} needs showers")
        if particles:
            self.require_fields(purpose, "momentum", "theta")
        return self.geometry

    def require_grid(self, purpose: str, particles: bool = True) -> Calorimeter:
        """Like `require_showers`, but it also refuses cells on no grid."""
        if isinstance(grid := self.require_showers(purpose, particles), FreeCells):
            raise InputError(
                f"{self.name}: has {grid}, but {purpose} needs one to sum them on; give --grid. "
                f"`info` shows where the cells lie"
            )
        return grid

    def cells(self, columns: HitColumns, grid: Calorimeter) -> tuple[NDArray, NDArray, NDArray]:
        """What `grid` reads out for these showers: each cell's shower, indices and energy."""
        with naming(self.name):
            cell = grid.locate(columns.hits["pos"])
        return grid.read_out(columns.event, cell, columns.hits["x"][:, 0])

    def require_fields(self, purpose: str, *names: str) -> None:
        """Refuse files that lack any of these optional attributes."""
        if missing := [_MEANINGS[name] for name in names if name not in self.optional]:
            raise InputError(f"{self.name}: {purpose} needs {' and '.join(missing)}, but has none")

    def _read(self, events: NDArray) -> HitColumns:
        if events.size == 0:
            return self._read_span(0, 0, 0)
        file = int(np.searchsorted(self._file_ptr, events[0], "right")) - 1
        if events[-1] < self._file_ptr[file + 1] and (np.diff(events) == 1).all():
            first = events[0] - self._file_ptr[file]
            return self._read_span(file, first, first + events.size)
        wanted, inverse = np.unique(events, return_inverse=True)
        cuts = np.searchsorted(wanted, self._file_ptr)
        parts = []
        for file in np.flatnonzero(np.diff(cuts)).tolist():
            local = wanted[cuts[file] : cuts[file + 1]] - self._file_ptr[file]
            ptr = self.readers[file].ptr
            far = ptr[local[1:]] - ptr[local[:-1] + 1] > _GAP_HITS
            for run in np.split(local, np.flatnonzero(far) + 1):
                parts.append(self._read_span(file, run[0], run[-1] + 1).take(run - run[0]))
        return HitColumns.concatenate(parts).take(inverse)

    def _read_span(self, file: int, first: int, last: int) -> HitColumns:
        self._open_files[file] = None
        if len(self._open_files) > _MAX_OPEN_FILES:
            oldest = next(number for number in self._open_files if number != file)
            del self._open_files[oldest]
            self.readers[oldest].file.close()
        reader = self.readers[file]
        columns = reader.columns(int(first), int(last))
        if "y" in columns.hits and reader.classes != self.classes[: len(reader.classes)]:
            numbers = np.array([*map(self.classes.index, reader.classes), NONE])
            columns.hits["y"] = numbers[columns.hits["y"]]
        events = columns.events | {"file_id": np.full(last - first, file)}
        if "vertex" in self.optional and "vertex" not in events:
            events |= unknown_event_truth(last - first, len(self.views))
        if "pdg" in self.optional and "pdg" not in events:
            events["pdg"] = np.full(last - first, UNKNOWN)
        return replace(columns, events=events)


def _optional(readers: Sequence[Reader]) -> tuple[str, ...]:
    return tuple(sorted({name for reader in readers for name in reader.optional}))


def _contents(reader: Reader) -> str:
    views = f" ({', '.join(reader.views)})" if isinstance(reader.geometry, PixelMap) else ""
    # Files with and without the truth of whole events, or PDG codes, may be mixed.
    needed = (name for name in reader.optional if name not in (*EVENT_TRUTH, "pdg"))
    found = ", ".join(_MEANINGS.get(name, name) for name in needed)
    return f"{reader.geometry}{views}, with {found or 'no truth'}"
