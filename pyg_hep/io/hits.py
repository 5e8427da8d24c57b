"""Events as columns, which is what every reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.species import UNKNOWN
from pyg_hep.schema import NONE

__all__ = ["HitColumns", "cut_into_runs", "pointers", "unknown_event_truth"]


def pointers(sizes: NDArray) -> NDArray:
    """Where each run of rows starts, and where the last one stops."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def cut_into_runs(sizes: NDArray, max_hits: int, max_events: int | None = None) -> list[NDArray]:
    """Cut events into consecutive runs within both limits. A run has at least one event."""
    ptr = pointers(sizes)
    runs = []
    start = 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ptr, ptr[start] + max_hits, "right")) - 1, start + 1)
        stop = stop if max_events is None else min(stop, start + max_events)
        runs.append(np.arange(start, stop))
        start = stop
    return runs


def unknown_event_truth(events: int, views: int) -> dict[str, NDArray]:
    """The columns of `EVENT_TRUTH`, with nothing known."""
    return {
        "vertex": np.full((events, views, 2), np.nan, np.float32),
        "event_class": np.full(events, NONE),
        "energy": np.full(events, np.nan, np.float32),
    }


@dataclass(frozen=True)
class HitColumns:
    """The hits of several events, event after event, each in its file's order."""

    sizes: NDArray
    """Hits in each event."""
    events: dict[str, NDArray]
    """Identifiers and any truth, with one row per event."""
    hits: dict[str, NDArray]
    """`view`, `pos`, `x`, any features, and any true `y` and `prong`, with one row per hit."""

    @cached_property
    def ptr(self) -> NDArray:
        """Event i has the rows `ptr[i] : ptr[i + 1]`."""
        return pointers(self.sizes)

    @cached_property
    def event(self) -> NDArray:
        """The event of each hit, counted from 0."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def features(self) -> list[str]:
        """The names of the hits' further numbers."""
        return [name for name in self.hits if name not in ("view", "pos", "x", "y", "prong")]

    @property
    def pdg(self) -> NDArray:
        """The PDG code of each shower's particle, or `UNKNOWN`."""
        return self.events.get("pdg", np.full(len(self.sizes), UNKNOWN))

    def centres(self) -> NDArray:
        """The mean position of each event's hits, or 0 if it has none."""
        sums = [np.bincount(self.event, axis, len(self.sizes)) for axis in self.hits["pos"].T]
        return (np.stack(sums) / np.maximum(self.sizes, 1)).T

    def count_prongs(self) -> NDArray:
        """The true prongs in each event."""
        prong = self.hits["prong"]
        distinct = np.unique((self.event << 32 | prong)[prong != NONE])
        return np.bincount(distinct >> 32, minlength=len(self.sizes))

    def take(self, events: NDArray) -> HitColumns:
        """The given events, in the given order."""
        if np.array_equal(events, np.arange(len(self.sizes))):
            return self
        sizes = self.sizes[events]
        ptr = pointers(sizes)
        rows = np.repeat(self.ptr[events] - ptr[:-1], sizes) + np.arange(ptr[-1])
        return HitColumns(
            sizes,
            {name: column[events] for name, column in self.events.items()},
            {name: column.take(rows, axis=0) for name, column in self.hits.items()},
        )

    @classmethod
    def concatenate(cls, parts: Sequence[HitColumns]) -> HitColumns:
        """The events of all `parts`, which have the same columns."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.sizes for part in parts]),
            {name: np.concatenate([p.events[name] for p in parts]) for name in parts[0].events},
            {name: np.concatenate([p.hits[name] for p in parts]) for name in parts[0].hits},
        )
