"""The cells of many showers as the observables of tracks and clusters need them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Grid

__all__ = ["Groups", "Observables", "ShowerCells", "centroid_slopes", "offsets_from_axis"]

Observables = dict[str, NDArray]
"""One number per shower under each name. It is NaN for a shower that has nothing to measure."""


class Groups(NamedTuple):
    """Reduces values that each belong to one of `size` groups, such as showers."""

    group: NDArray
    size: int

    def only(self, rows: NDArray) -> Groups:
        """The same groups, with only these rows."""
        return Groups(self.group[rows], self.size)

    def sum(self, values: NDArray | None = None) -> NDArray:
        """Each group's sum, or else its number of rows."""
        return np.bincount(self.group, values, self.size).astype(np.float64)

    def mean(self, values: NDArray, weights: NDArray | None = None) -> NDArray:
        """Each group's mean, or NaN."""
        with np.errstate(invalid="ignore"):
            return self.sum(values if weights is None else values * weights) / self.sum(weights)

    def max(self, values: NDArray) -> NDArray:
        """Each group's greatest value, or NaN."""
        largest = np.full(self.size, np.nan)
        np.fmax.at(largest, self.group, values.astype(np.float64))
        return largest

    def containing(self, parts: Groups) -> Groups:
        """The group that each of `parts` lies in, such as the shower of each cluster."""
        group = np.zeros(parts.size, np.int64)
        group[parts.group] = self.group
        return Groups(group, self.size)


class ShowerCells(NamedTuple):
    """One row per cell, in the order of `Grid.read_out`."""

    showers: Groups
    cell: NDArray
    energy: NDArray
    offset: NDArray
    """x and y from the shower's axis, in cells."""

    def only(self, rows: NDArray) -> ShowerCells:
        """These cells."""
        return ShowerCells(
            self.showers.only(rows), self.cell[rows], self.energy[rows], self.offset[rows]
        )

    @property
    def radius(self) -> NDArray:
        """The distance from the shower's axis, in cells."""
        return np.hypot(*self.offset.T)


def centroid_slopes(grid: Grid, showers: Groups, cell: NDArray, energy: NDArray) -> NDArray:
    """dx/dz and dy/dz of each shower's axis: the line from the origin through its energy."""
    pos = grid.centres(cell).astype(np.float64)
    slope = pos[:, :2] / _depths(pos)
    return np.nan_to_num(np.column_stack([showers.mean(along, energy) for along in slope.T]))


def offsets_from_axis(grid: Grid, showers: Groups, cell: NDArray, energy: NDArray) -> NDArray:
    """Each cell's x and y from its shower's axis, in cells."""
    pos = grid.centres(cell).astype(np.float64)
    axis = centroid_slopes(grid, showers, cell, energy)[showers.group] * _depths(pos)
    return (pos[:, :2] - axis) / grid.pitch[:2]


def _depths(pos: NDArray) -> NDArray:
    """Each cell's distance from the origin along z, (N, 1). It is at least 1 mm, to divide by."""
    return np.maximum(np.abs(pos[:, 2:]), 1)
