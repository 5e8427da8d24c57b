"""Describes prongs as physicists use them: their class, size, start and direction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.schema import NONE

__all__ = ["Prongs", "describe_prongs"]


class Prongs(NamedTuple):
    """A row a prong, by event and then by number. A view with no hit of it has NaN geometry."""

    event: NDArray
    prong: NDArray
    class_probability: NDArray
    """The mean over its hits, (P, classes)."""
    hits: NDArray
    """(P, views)."""
    value: NDArray
    """Summed, (P, views)."""
    start: NDArray
    """The position of its first hit, (P, views, 2)."""
    direction: NDArray
    """A unit vector from there along its principal axis, (P, views, 2). One pixel gives NaN."""


def describe_prongs(
    event: NDArray, hits: dict[str, NDArray], prong: NDArray, probability: NDArray, views: int
) -> Prongs:
    """Summarise hits, which have `view`, `pos` and `x`.

    The beam runs along the first axis. So the vertex is taken to be the upstream end of the event's
    largest prong in that view, and every prong starts at whichever end is nearer to it.
    """
    kept = prong != NONE
    view, pos = hits["view"][kept].astype(np.int64), hits["pos"][kept].astype(np.float64)
    keys, row = np.unique(event[kept].astype(np.int64) << 32 | prong[kept], return_inverse=True)
    part, parts = row * views + view, len(keys) * views

    def total(values: NDArray | None) -> NDArray:
        return np.bincount(part, values, parts).astype(np.float64)  # with no hits it gives integers

    def hit_with_least(values: NDArray) -> NDArray:
        order = np.lexsort((*pos.T[::-1], values, part))
        first = order[np.diff(part[order], prepend=-1) > 0]
        found = np.full((parts, 2), np.nan)
        found[part[first]] = pos[first]
        return found

    count = total(None)
    a, b = (along - (total(along) / np.maximum(count, 1))[part] for along in pos.T)
    angle = np.arctan2(2 * total(a * b), total(a * a - b * b)) / 2
    direction = np.column_stack([np.cos(angle), np.sin(angle)])
    depth = (pos * direction[part]).sum(axis=1).round(6)
    upstream, downstream = hit_with_least(depth), hit_with_least(-depth)

    event_view = np.repeat(keys >> 32, views) * views + np.tile(np.arange(views), len(keys))
    by_size = np.lexsort((-count, event_view))
    vertex = upstream[by_size[np.searchsorted(event_view[by_size], event_view)]]
    backward = np.hypot(*(downstream - vertex).T) < np.hypot(*(upstream - vertex).T)
    start = np.where(backward[:, None], downstream, upstream)
    direction *= np.where(total(a * a + b * b) > 0, 1 - 2 * backward, np.nan)[:, None]

    count, value = count.reshape(-1, views), total(hits["x"][kept, 0]).reshape(-1, views)
    summed = np.column_stack([np.bincount(row, p, len(keys)) for p in probability[kept].T])
    mean = (summed / count.sum(axis=1, keepdims=True)).astype(np.float32)
    geometry = (rows.reshape(-1, views, 2).astype(np.float32) for rows in (start, direction))
    return Prongs(keys >> 32, keys & 0xFFFFFFFF, mean, count.astype(np.int64), value, *geometry)
