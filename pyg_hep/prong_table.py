"""Describes prongs as physicists use them: their class, size, ends, direction and length."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Detector
from pyg_hep.schema import NONE

__all__ = ["Prongs", "describe_prongs"]

# A prong must span this many pixels of the shared axis for that to say which way it runs.
_LEAST_SPAN = 2.0


class Prongs(NamedTuple):
    """One row per prong, by event and then by number. A view with no hit of it has NaN geometry."""

    event: NDArray
    prong: NDArray
    class_probability: NDArray
    """The mean over its hits, (P, classes)."""
    hits: NDArray
    """(P, views)."""
    value: NDArray
    """Summed, (P, views)."""
    start: NDArray
    """The position of the hit at the end that is nearer the vertex, (P, views, 2)."""
    end: NDArray
    """And at the other end."""
    direction: NDArray
    """A unit vector from the start along its principal axis, (P, views, 2). One pixel gives NaN."""
    direction_3d: NDArray
    """A unit vector in space, (P, 3). This and the rest are NaN without a detector."""
    length: NDArray
    """Along that direction, in cm. Both are NaN unless two views see the prong."""
    charge: NDArray
    """Its whole value, in the file's units."""


def describe_prongs(
    event: NDArray,
    hits: dict[str, NDArray],
    prong: NDArray,
    probability: NDArray,
    views: int,
    vertex: NDArray | None = None,
    pixel: tuple[float, float] = (1.0, 1.0),
    detector: Detector | None = None,
) -> Prongs:
    """Summarise hits, which have `view`, `pos` and `x`.

    Args:
        event: The event of each hit.
        hits: Their columns.
        prong: The prong of each, or -1.
        probability: Their class probabilities.
        views: How many views there are.
        vertex: Each event's, (events, views, 2). Where it is missing or NaN, the beam is taken to
            run along the first axis, and the vertex to be the upstream end of each view's largest
            prong.
        pixel: The size of a pixel, in which distances and axes are measured.
        detector: How the views see space.
    """
    kept = prong != NONE
    keys, row = np.unique(event[kept].astype(np.int64) << 32 | prong[kept], return_inverse=True)
    own_event = keys >> 32
    part = row * views + hits["view"][kept]
    count = np.bincount(part, minlength=len(keys) * views).reshape(-1, views)
    value = np.bincount(part, hits["x"][kept, 0], count.size).reshape(-1, views).astype(np.float64)
    ends, axis = _axes(hits["pos"][kept].astype(np.float64) / pixel, part, count)

    origin = _upstream_ends(own_event, count, ends[0])
    if vertex is not None:
        origin = np.where(np.isnan(vertex[own_event]), origin, vertex[own_event] / pixel)
    near, far = np.linalg.norm(ends - origin, axis=3)
    backward = (far < near)[..., None]
    start, end = np.where(backward, ends[::-1], ends)
    axis = np.where(backward, -axis, axis)
    span = np.where(count[..., None] > 0, np.nan_to_num(axis), np.nan)
    span *= ((end - start) * span).sum(axis=2, keepdims=True)

    summed = np.column_stack([np.bincount(row, p, len(keys)) for p in probability[kept].T])
    mean = (summed / count.sum(axis=1, keepdims=True)).astype(np.float32)
    geometry = start * pixel, end * pixel, _unit(axis * pixel), *_in_space(span, pixel, detector)
    charge = np.full(len(keys), np.nan) if detector is None else detector.charge(value, count > 0)
    singles = [rows.astype(np.float32) for rows in geometry]
    return Prongs._make([own_event, keys & 0xFFFFFFFF, mean, count, value, *singles, charge])


def _axes(pos: NDArray, part: NDArray, count: NDArray) -> tuple[NDArray, NDArray]:
    """Each part's two extreme hits (2, P, views, 2), and its principal axis (P, views, 2)."""

    def total(values: NDArray) -> NDArray:
        return np.bincount(part, values, count.size)

    a, b = (along - (total(along) / np.maximum(count.ravel(), 1))[part] for along in pos.T)
    angle = np.arctan2(2 * total(a * b), total(a * a - b * b)) / 2
    axis = np.column_stack([np.cos(angle), np.sin(angle)])
    depth = (pos * axis[part]).sum(axis=1).round(6)
    ends = np.full((2, count.size, 2), np.nan)
    for found, key in zip(ends, (depth, -depth), strict=True):
        order = np.lexsort((*pos.T[::-1], key, part))
        first = order[np.diff(part[order], prepend=-1) > 0]
        found[part[first]] = pos[first]
    axis[total(a * a + b * b) == 0] = np.nan
    return ends.reshape(2, *count.shape, 2), axis.reshape(*count.shape, 2)


def _upstream_ends(event: NDArray, count: NDArray, upstream: NDArray) -> NDArray:
    """For each prong and view, the upstream end of its event's largest prong there."""
    found = np.empty_like(upstream)
    for view, size in enumerate(count.T):
        by_size = np.lexsort((-size, event))
        found[:, view] = upstream[by_size[np.searchsorted(event, event)], view]
    return found


def _in_space(
    span: NDArray, pixel: tuple[float, float], detector: Detector | None
) -> tuple[NDArray, NDArray]:
    """Directions and lengths, from each view's step in pixels from the start to the end."""
    if detector is None:
        return np.full((len(span), 3), np.nan), np.full(len(span), np.nan)
    # A view may see the far end nearer to the vertex. Then it runs against the others.
    along = span[..., :1]
    agreed = np.where(np.nansum(along, axis=1, keepdims=True) < 0, -1, 1)
    against = along * agreed < -_LEAST_SPAN
    vector = detector.displacement(np.where(against, -span, span) * pixel)
    return _unit(vector), np.linalg.norm(vector, axis=1)


def _unit(vectors: NDArray) -> NDArray:
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, np.nan)
