"""Which points each query of a neighbour search is compared with.

With the points sorted by event, a query's window starts at the first point of its event. All
windows are as wide as the largest event, so that many queries make one table.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

__all__ = ["Scan", "SortedPoints", "Windows"]


class SortedPoints(NamedTuple):
    """The points by event and coordinates. Padding follows them, which is in no query's event."""

    order: Tensor
    event: Tensor
    first_axis: Tensor
    compare: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    """From queries (Q,) and their windows (Q, W) to their nearest points (Q, k), or -1 for none,
    and the squared distance (Q, 1) of the last."""


Scan = Callable[[SortedPoints, int], tuple[Tensor, Tensor]]
"""Compares every query. Gives the table (M, k), and the (row, column) of each point in it."""

# Comparing only so many pairs at a time keeps the memory linear in points.
_PAIRS_PER_CHUNK = {"cpu": 1 << 21, "cuda": 1 << 24}


class Windows(NamedTuple):
    """A window for each query."""

    start: Tensor
    """Where it starts among the sorted points, (M,)."""
    largest_event: int
    pairs: int
    """How many neighbours all queries have. Knowing that spares a GPU another wait."""

    def scan(self, points: SortedPoints, k: int) -> tuple[Tensor, Tensor]:
        """A `Scan`, chunk by chunk."""
        device = self.start.device
        # Even in a small event, there must be k columns to choose from, and one for the query.
        slot = torch.arange(self.largest_event + k + 1, device=device)
        pairs_per_chunk = _PAIRS_PER_CHUNK["cpu" if self.start.is_cpu else "cuda"]
        queries = torch.arange(len(self.start), device=device)
        chunks = queries.split(max(pairs_per_chunk // len(slot), 1))
        nearest = [points.compare(query, self.start[query, None] + slot)[0] for query in chunks]
        found = torch.cat(nearest)
        return found, (found >= 0).nonzero_static(size=self.pairs)
