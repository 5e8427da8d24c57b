"""Lays interactions and cosmic rays over each other in one of NOvA's pixel maps."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pyg_hep.io.formats.pixel_maps import NOVA_SHAPE

__all__ = ["Activity", "overlay", "placed"]

_LEAST_STARTS = 30  # planes that even the longest activity may start in


class Activity(NamedTuple):
    """What one interaction, or one cosmic ray, leaves in a map."""

    rows: NDArray
    """(pixel, value, label code, prong from 1) for each hit."""
    vertex: NDArray
    """(plane, cell) in each view."""


def placed(random: Generator, activity: Activity, sideways: int) -> Activity:
    """Moved to any plane, and by up to `sideways` cells in each view. The map cuts it off."""
    view, plane, cell = np.unravel_index(activity.rows[:, 0], NOVA_SHAPE)
    along = random.integers(max(NOVA_SHAPE.rows - int(np.ptp(plane)), _LEAST_STARTS)) - plane.min()
    across = random.integers(-sideways, sideways + 1, 2)
    plane = plane + along
    cell = cell + across[view]
    inside = (plane < NOVA_SHAPE.rows) & (cell >= 0) & (cell < NOVA_SHAPE.columns)
    rows = activity.rows[inside]
    rows[:, 0] = np.ravel_multi_index((view[inside], plane[inside], cell[inside]), NOVA_SHAPE)
    return Activity(rows, activity.vertex + np.column_stack([[along, along], across]))


def overlay(random: Generator, parts: list[Activity]) -> NDArray:
    """The rows of all parts. A shared pixel has their summed value, and the larger one's truth."""
    rows = np.concatenate([part.rows for part in parts])
    origin = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
    order = np.lexsort((-rows[:, 1], rows[:, 0]))
    _, first, pixel = np.unique(rows[order, 0], return_index=True, return_inverse=True)
    value = np.bincount(pixel, rows[order, 1])
    rows = rows[order[first]]
    origin = origin[order[first]]
    rows[:, 1] = value.clip(1, 255)
    has_prong = rows[:, 3] > 0
    prongs, number = np.unique((origin << 32 | rows[:, 3])[has_prong], return_inverse=True)
    rows[has_prong, 3] = 1 + random.permutation(len(prongs))[number]
    return rows
