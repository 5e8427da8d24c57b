"""Which cells of a shower touch, and the groups that they form."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyg_hep.geometry import Calorimeter
from pyg_hep.metrics.shower_cells import Groups

__all__ = ["TOUCHING", "connected_groups", "find_neighbors", "neighbor_pairs"]

TOUCHING = ((0, 1, 0), (1, -1, 0), (1, 0, 0), (1, 1, 0), *product((-1, 0, 1), (-1, 0, 1), (1,)))
"""The steps to half of a cell's 26 neighbours, so that each pair is found once."""


def find_neighbors(
    grid: Calorimeter, shower: NDArray, cell: NDArray, steps: Sequence[tuple[int, int, int]]
) -> NDArray:
    """The row of the cell that is each step away in the same shower, or -1, (steps, cells).

    The cells are in the order of `Grid.read_out`.
    """
    # A margin keeps a step off one edge from landing on the other.
    nx, ny, nz = np.array(grid.shape) + 2 * np.abs(steps).max()
    stride = np.array([ny, 1, nx * ny])
    key = shower * (nx * ny * nz) + cell @ stride
    wanted = key + (np.array(steps) @ stride)[:, None]
    row = np.searchsorted(key, wanted).clip(max=len(key) - 1)
    return np.where(key[row] == wanted, row, -1)


def neighbor_pairs(neighbors: NDArray) -> NDArray:
    """The rows of each cell and its neighbour, (2, pairs), from the result of `find_neighbors`."""
    step, row = np.nonzero(neighbors >= 0)
    return np.stack([row, neighbors[step, row]])


def connected_groups(pairs: NDArray, rows: int) -> Groups:
    """The groups that `pairs` (2, pairs) join `rows` rows into."""
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(rows, rows))
    size, group = connected_components(graph, directed=False)
    return Groups(group.astype(np.int64), size)
