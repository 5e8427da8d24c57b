"""What every format's reader gives, and the checks that they share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.geometry import Geometry, PixelMap
from pyg_hep.io.hits import HitColumns, pointers
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.numbers import as_floats, as_integers, merged_by_rounding
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.species import MAX_CODE, UNKNOWN, name_of
from pyg_hep.schema import CELL, EVENT_CLASSES, MAX_EVENT_HITS, NONE

__all__ = ["Reader"]

MAX_FILE_EVENTS = 1 << 30
# A feature becomes an attribute of each view, beside these.
_TAKEN_NAMES = "view", "pos", "x", "y", "prong", "hit_id", "batch", "ptr"


class Reader(ABC):
    """One file of one format. Opening finds the events; hits are read on request.

    A subclass sets `format`, and its constructor sets `geometry`, for multi-view events `views`
    and `classes`, and calls `set_events`. It must survive pickling, so it keeps open handles in
    `file.hold`.
    """

    format: str
    geometry: Geometry = PixelMap()
    views: tuple[str, ...] = (CELL,)
    classes: tuple[str, ...] = ()
    stores_classes = False
    """Whether the file names its classes, which then need no option to be a model's."""
    unmatched_classes: frozenset[str] = frozenset()
    """Words of the user's classes that none of its labels spells."""
    drops_labels = False
    """Whether those classes leave any of its labels out."""
    features: tuple[str, ...] = ()
    """The further numbers that `read` gives for each hit."""
    are_voxels = False
    """Whether its cells are the coarse voxels of an image."""
    ptr: NDArray
    """Event i has the hits `ptr[i] : ptr[i + 1]`."""
    event_ids: NDArray

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file = file
        self.options = options

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """Whether the file's content, such as its `names` or first bytes, is of this format."""
        return False

    @abstractmethod
    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The `events` and `hits` of `HitColumns`, for the events `first` to `last - 1`.

        The range may be empty. Hits need `pos` and `x`, and may have `view`, `y`, `prong` and
        each of `features`. Events may have all three of `vertex`, `event_class` and `energy`.
        Showers may have `momentum`, `theta`, `phi` and `pdg`.
        """

    def has_feature(self, name: str) -> bool:
        """Whether `read` could give this number for each hit."""
        return name in self.features

    def with_features(self, names: Sequence[str], purpose: str) -> Self:
        """A reader that also gives these features."""
        for name in names:
            if name in _TAKEN_NAMES:
                raise self.file.error(f"a feature cannot be called {name}")
            if not self.has_feature(name):
                raise self.file.error(f"{purpose} needs each hit's {name}, but the file has none")
        reader = copy.copy(self)
        reader.features = tuple(dict.fromkeys([*self.features, *names]))
        vars(reader).pop("optional", None)
        return reader

    def with_particle(self, code: int) -> Self:
        """A reader with this as its option `particle`."""
        reader = copy.copy(self)
        reader.options = self.options.model_copy(update={"particle": code})
        vars(reader).pop("optional", None)
        return reader

    def set_events(self, sizes: NDArray, event_ids: NDArray | None = None) -> None:
        """Record the hits of each event, and its number, which defaults to its position."""
        self.ptr = pointers(sizes)
        self.event_ids = np.arange(len(sizes)) if event_ids is None else event_ids
        if sizes.max(initial=0) > MAX_EVENT_HITS:
            cause = f"more than {MAX_EVENT_HITS:,} hits, which is the limit"
            raise self._fault(int((sizes > MAX_EVENT_HITS).argmax()), cause)

    def count_hits(self, events: int, step: int, count: Callable[[int, int], NDArray]) -> None:
        """`set_events`, from `count(first, last)` on `step` events at a time."""
        if events > MAX_FILE_EVENTS:
            raise self.file.error(f"has {events:,} events; the limit is {MAX_FILE_EVENTS:,} a file")
        sizes = [np.empty(0, np.int64)]
        for first in range(0, events, step):
            sizes.append(count(first, min(first + step, events)))
            if sizes[-1].max() > MAX_EVENT_HITS:
                break
        self.set_events(np.concatenate(sizes))

    def columns(self, first: int, last: int) -> HitColumns:
        """`read`, completed and checked."""
        events, hits = self.read(first, last)
        sizes = np.diff(self.ptr[first : last + 1])
        rows = int(self.ptr[last] - self.ptr[first])
        if any(len(column) != rows for column in hits.values()):
            raise self.file.error("its columns differ in length, or it changed while it was read")
        events = {"event_id": self.event_ids[first:last], **events}
        hits = {"view": np.zeros(rows, np.int8), **hits}
        if isinstance(self.geometry, PixelMap) and self.options.of_units():
            events, hits = self._converted(events, hits)
        if not isinstance(self.geometry, PixelMap):
            events = self._with_codes(events, first)
        cause = "positions too close for float32 at that distance from 0; subtract their offset"
        self.refuse(merged_by_rounding(hits["pos"], sizes), first, cause)
        hits |= {"pos": as_floats(hits["pos"]), "x": as_floats(hits["x"]).reshape(-1, 1)}
        hits |= {n: as_integers(hits[n], n, self.file) for n in ("y", "prong") if n in hits}
        hits |= {name: as_floats(hits[name]).reshape(-1) for name in self.features}
        columns = HitColumns(sizes, events, hits)
        self._check(columns, first)
        return columns

    @cached_property
    def optional(self) -> tuple[str, ...]:
        """The columns of events and of hits that it has, but not every file does."""
        columns = self.columns(0, 0)
        return tuple(sorted({*columns.events, *columns.hits} - {"event_id", "view", "pos", "x"}))

    def refuse(self, bad: NDArray, first: int, cause: str, values: Any = None) -> None:
        """Raise for the first of the hits from event `first` on that is `bad`."""
        if bad.any():
            at = int(bad.argmax())
            event = int(np.searchsorted(self.ptr, self.ptr[first] + at, "right")) - 1
            raise self._fault(event, cause if values is None else cause.format(values[at]))

    def _with_codes(self, events: dict[str, NDArray], first: int) -> dict[str, NDArray]:
        """With each shower's `pdg` as the file and the option `particle` give it, if they do."""
        events = dict(events)
        stored = events.pop("pdg", None)
        given = self.options.particle
        if given == UNKNOWN or (stored is None and given is None):
            return events
        if stored is None:
            stored = np.full(len(events["event_id"]), UNKNOWN)
        pdg = as_integers(stored, "pdg", self.file).reshape(-1)
        if (too_large := np.abs(pdg) > MAX_CODE).any():
            raise self._fault(first + int(too_large.argmax()), "a PDG code out of range")
        if given is None:
            return events | {"pdg": pdg}
        if (is_other := (pdg != given) & (pdg != UNKNOWN)).any():
            at = int(is_other.argmax())
            cause = f"the particle {name_of(pdg[at])}, but --particle is {name_of(given)}"
            raise self._fault(first + at, cause)
        return events | {"pdg": np.full_like(pdg, given)}

    def _converted(
        self, events: dict[str, NDArray], hits: dict[str, NDArray]
    ) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """In the units that the options ask for."""
        order = -1 if self.options.swap_axes else 1
        factors = self.options.pos_scale or (1.0, 1.0)
        hits = hits | {"pos": np.ascontiguousarray(hits["pos"][:, ::order] * factors)}
        if "vertex" in events:
            events = events | {"vertex": as_floats(events["vertex"][..., ::order] * factors)}
        for name, factor in (self.options.scale or {}).items():
            if name != "value" and not self.has_feature(name):
                raise self.file.error(f"scale: {name} is neither value nor one of its features")
            if (column := "x" if name == "value" else name) in hits:
                hits[column] = hits[column] * np.float64(factor)
        return events, hits

    def _fault(self, event: int, cause: str) -> InputError:
        noun = "event" if isinstance(self.geometry, PixelMap) else "shower"
        return self.file.error(f"{noun} {self.event_ids[event]} has {cause}")

    def _check(self, columns: HitColumns, first: int) -> None:
        events = columns.events
        hits = columns.hits
        showers = not isinstance(self.geometry, PixelMap)

        def refuse(bad: NDArray, cause: str, by_hit: bool = True) -> None:
            if bad.any():
                at = int(np.unravel_index(bad.argmax(), bad.shape)[0])
                raise self._fault(first + (columns.event[at] if by_hit else at), cause)

        for name, meaning in ("x", "value"), ("pos", "position"), *((n, n) for n in self.features):
            if not (finite := np.isfinite(hits[name])).all():
                refuse(~finite, f"a NaN or infinite {'cell' if showers else meaning}")
        if showers:
            refuse(hits["x"] < 0, "a negative energy")
        ranges = {"view": (0, len(self.views)), "y": (-1, len(self.classes)), "prong": (-1, 2**31)}
        for name in ranges.keys() & hits.keys() if len(hits["x"]) else ():
            (low, high) = ranges[name]
            own = hits[name]
            if own.min() < low or own.max() >= high:
                noun = "class" if name == "y" else name
                refuse((own < low) | (own >= high), f"a {noun} number out of range")
        for name in {"momentum", "theta", "phi"} & events.keys():
            refuse(~np.isfinite(events[name]), "a NaN or infinite momentum or angle", False)
        if "event_class" in events:
            unknown = (events["event_class"] < NONE) | (events["event_class"] >= len(EVENT_CLASSES))
            refuse(unknown, "an event class out of range", False)
        if "momentum" in events:
            refuse(events["momentum"] <= 0, "a momentum that is not above 0", False)
