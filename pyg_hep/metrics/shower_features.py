"""Describes showers cell by cell, for the strong classifier."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Calorimeter, Grid
from pyg_hep.metrics.shower_cells import Groups, centroid_slopes, offsets_from_axis
from pyg_hep.metrics.shower_neighbors import connected_groups, find_neighbors, neighbor_pairs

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
    showers = Groups(shower, count)
    total = showers.sum

    def histogram(bins: NDArray, size: int, weights: NDArray | None) -> NDArray:
        return np.bincount(shower * size + bins, weights, count * size).reshape(count, size)

    def largest(values: NDArray) -> NDArray:
        return np.nan_to_num(showers.max(values))

    hits = total(None)
    deposited = total(energy)
    by_energy = energy / deposited[shower]
    by_hit = 1 / hits[shower]
    z, radius, lean = cell[:, 2], cell[:, 0] + 0.5, np.zeros(count)  # a cylinder's rings
    if isinstance(grid, Grid):
        radius = np.hypot(*offsets_from_axis(grid, showers, cell, energy).T)
        lean = np.hypot(*centroid_slopes(grid, showers, cell, energy).T)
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

    neighbors = find_neighbors(grid, shower, cell, _NEIGHBORS)
    for neighbor in neighbors:
        columns += [total(weight * (neighbor >= 0)) for weight in (by_hit, by_energy)]
    clusters = connected_groups(neighbor_pairs(neighbors[:_TOUCHING]), len(cell))
    cluster_size = clusters.sum()[clusters.group]
    columns += [total(by_hit / cluster_size), total(by_hit * (cluster_size == 1))]
    columns += [largest(by_hit * cluster_size)]
    return np.column_stack(columns).astype(np.float32)
