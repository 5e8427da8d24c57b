"""Describes showers cell by cell, for the strong classifier."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyg_hep.geometry import Calorimeter, Grid

__all__ = ["shower_features"]

_RINGS = np.array([0.4, 0.8, 1.2, 1.7, 2.5, 4.0, 7.0])
_SPECTRUM = 2.0 ** np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8])
_NEIGHBORS = ((0, 0, 1), (1, 0, 0), (0, 1, 0), (1, 1, 0), (1, -1, 0), (0, 0, 2), (0, 0, 4))
_TOUCHING = 3  # the first three steps join cells that share a face


def shower_features(
    grid: Calorimeter,
    momentum: NDArray,
    theta: NDArray,
    shower: NDArray,
    cell: NDArray,
    energy: NDArray,
) -> NDArray:
    """One row per shower, from its particle and the result of `Grid.read_out`.

    It covers the profile along z, the spread about the shower's own axis, the spectrum of cell
    energies, how often cells have a neighbour in each direction, and the connected clusters.
    """
    count = len(momentum)
    layers = grid.shape[2]

    def total(values: NDArray | None) -> NDArray:
        return np.bincount(shower, values, count).astype(np.float64)

    def histogram(bins: NDArray, size: int, weights: NDArray | None) -> NDArray:
        return np.bincount(shower * size + bins, weights, count * size).reshape(count, size)

    def largest(values: NDArray) -> NDArray:
        found = np.zeros(count)
        np.maximum.at(found, shower, values)
        return found

    hits = total(None)
    deposited = total(energy)
    by_energy = energy / deposited[shower]
    by_hit = 1 / hits[shower]
    z, radius, lean = cell[:, 2], cell[:, 0] + 0.5, np.zeros(count)  # a cylinder's rings
    if isinstance(grid, Grid):
        pos = grid.centres(cell).astype(np.float64)
        slope = pos[:, :2] / np.maximum(np.abs(pos[:, 2:]), 1)
        axis = np.column_stack([total(by_energy * along) for along in slope.T])
        radius = np.hypot(*((slope - axis[shower]) * pos[:, 2:] / grid.pitch[:2]).T)
        lean = np.hypot(*axis.T)
    depth = total(by_energy * z)
    columns = [np.log(momentum), theta, hits, deposited / momentum, depth]
    columns += [lean - np.tan(np.radians(theta))]
    columns += [largest(values) for values in (by_energy, radius, z, layers - z)]
    columns += [total(by_energy * (z - depth[shower]) ** 2), total(by_hit * np.log(energy))]
    for weight in by_energy, by_hit:
        columns += [total(weight * radius), histogram(z * 8 // layers, 8, weight)]
        columns += [histogram(np.searchsorted(_RINGS, radius), len(_RINGS) + 1, weight)]
    spectrum = np.searchsorted(_SPECTRUM, energy / grid.threshold)
    columns += [histogram(spectrum, len(_SPECTRUM) + 1, by_hit)]
    for profile in histogram(z, layers, None), np.sqrt(histogram(z, layers, by_energy)):
        columns += [profile.max(axis=1), np.abs(np.diff(profile)).sum(axis=1), (profile > 0).sum(1)]

    neighbors = [_find_neighbor(grid, shower, cell, step) for step in _NEIGHBORS]
    for neighbor in neighbors:
        columns += [total(weight * (neighbor >= 0)) for weight in (by_hit, by_energy)]
    cluster_size = _cluster_sizes(np.stack(neighbors[:_TOUCHING]))
    columns += [total(by_hit / cluster_size), total(by_hit * (cluster_size == 1))]
    columns += [largest(by_hit * cluster_size)]
    return np.column_stack(columns).astype(np.float32)


def _find_neighbor(
    grid: Calorimeter, shower: NDArray, cell: NDArray, step: tuple[int, ...]
) -> NDArray:
    """The row of the cell that is `step` away in the same shower, or -1."""
    # A margin keeps a step off one edge from landing on the other.
    nx, ny, nz = np.array(grid.shape) + 2 * np.abs(_NEIGHBORS).max()
    stride = np.array([ny, 1, nx * ny])
    key = shower * (nx * ny * nz) + cell @ stride
    wanted = key + stride @ step
    row = np.searchsorted(key, wanted).clip(max=len(key) - 1)
    return np.where(key[row] == wanted, row, -1)


def _cluster_sizes(neighbors: NDArray) -> NDArray:
    """The size of each cell's connected cluster."""
    step, row = np.nonzero(neighbors >= 0)
    cells = neighbors.shape[1]
    graph = coo_array((np.ones(len(row)), (row, neighbors[step, row])), shape=(cells, cells))
    cluster = connected_components(graph, directed=False)[1]
    return np.bincount(cluster)[cluster]
