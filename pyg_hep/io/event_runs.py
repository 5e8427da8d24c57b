"""Finds the events in a table that has one row per hit."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.input_file import InputFile
from pyg_hep.io.numbers import as_integers
from pyg_hep.schema import MAX_EVENT_HITS

__all__ = ["SCAN_ROWS", "EventRuns", "describe_key", "find_runs", "row_blocks"]

SCAN_ROWS = 1 << 19


class EventRuns(NamedTuple):
    """Each event's identifiers (events, columns), and where its rows start."""

    keys: NDArray
    ptr: NDArray

    def rows_of(self, keys: NDArray) -> tuple[NDArray, NDArray]:
        """The first row and the number of rows of other events. An absent one has none."""
        joined = np.concatenate([self.keys, keys])
        order = np.lexsort(joined.T)
        both = np.zeros(len(joined), np.int64)
        both[order[1:]] = np.diff(joined[order], axis=0).any(axis=1).cumsum()
        start, count = np.zeros((2, len(both)), np.int64)
        own, other = np.split(both, [len(self.keys)])
        start[own] = self.ptr[:-1]
        count[own] = np.diff(self.ptr)
        return start[other], count[other]


def row_blocks(rows: int) -> list[tuple[int, int]]:
    """Ranges that cover the rows. There is always one, which may be empty."""
    return [(row, min(row + SCAN_ROWS, rows)) for row in range(0, max(rows, 1), SCAN_ROWS)]


def describe_key(key: NDArray) -> str:
    """An event's identifiers, for a message."""
    return ":".join(map(str, key.tolist()))


def find_runs(
    blocks: Iterable[NDArray],
    name: str,
    file: InputFile,
    rows: str = "hits",
    limit: int = MAX_EVENT_HITS,
) -> EventRuns:
    """Scan blocks (rows, columns) of the identifiers `name`, as stored, one at a time."""
    keys = []
    starts = []
    row = 0
    open_key = None
    open_start = np.empty(0, np.int64)
    for block in blocks:
        begins = np.zeros(len(block), bool)
        for column in block.T:
            begins[1:] |= column[1:] != column[:-1]
        begins[:1] = open_key is None or not np.array_equal(block[:1], open_key)
        found = np.flatnonzero(begins)
        keys.append(as_integers(block[found], name, file))
        starts.append(row + found)
        row += len(block)
        if len(block):
            seen = np.r_[open_start, starts[-1]]
            if (too_large := np.diff(seen, append=row) > limit).any():
                key = np.concatenate(keys)[too_large.argmax() - len(seen)]
                raise file.error(
                    f"event {describe_key(key)} has more than {limit:,} {rows}, which is the limit"
                )
            open_key = block[-1:]
            open_start = seen[-1:]
    runs = EventRuns(np.concatenate(keys), np.concatenate([*starts, [row]]))
    ordered = runs.keys[np.lexsort(runs.keys.T[::-1])]
    if (repeated := (ordered[1:] == ordered[:-1]).all(axis=1)).any():
        raise file.error(
            f"the {rows} of event {describe_key(ordered[repeated.argmax()])} are not in "
            f"consecutive rows; sort the rows by event, or renumber the events if files were joined"
        )
    return runs
