"""All the observables of tracks and clusters, and their means over a sample."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Grid
from pyg_hep.metrics.shower_cells import Groups, Observables, ShowerCells, offsets_from_axis
from pyg_hep.metrics.shower_clusters import cluster_observables
from pyg_hep.metrics.shower_neighbors import TOUCHING, find_neighbors, neighbor_pairs
from pyg_hep.metrics.shower_tracks import track_observables

__all__ = ["observable_means", "structure_observables"]


def structure_observables(
    grid: Grid, shower: NDArray, cell: NDArray, energy: NDArray, count: int
) -> Observables:
    """The observables of `count` showers, from the result of `Grid.read_out`."""
    showers = Groups(shower, count)
    cells = ShowerCells(showers, cell, energy, offsets_from_axis(grid, showers, cell, energy))
    pairs = neighbor_pairs(find_neighbors(grid, shower, cell, TOUCHING))
    return track_observables(cells, pairs) | cluster_observables(grid, cells, pairs)


def observable_means(observables: Observables) -> dict[str, dict[str, float] | None]:
    """Each mean and its standard error, over the showers that have a value. It takes two."""
    means: dict[str, dict[str, float] | None] = dict.fromkeys(observables)
    for name, values in observables.items():
        known = values[~np.isnan(values)]
        if len(known) > 1:
            error = known.std(ddof=1) / np.sqrt(len(known))
            means[name] = {"mean": float(known.mean()), "error": float(error)}
    return means
