"""Finds the clusters inside showers, and measures their sizes and shapes.

- A *cluster* is a group of cells that touch, if only at a corner.
- The *halo* is what lies outside a tube around the shower's axis.
- A *branch* is a cluster of three or more cells of the halo alone. Most are particles that leave
  the core, so they are thin, point away from it, and leave more energy as they slow down.
"""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Grid
from pyg_hep.metrics.shower_cells import Groups, Observables, ShowerCells
from pyg_hep.metrics.shower_neighbors import connected_groups

__all__ = ["cluster_observables"]

_LARGE_CLUSTER_CELLS = 10
_LEAST_BRANCH_CELLS = 3
_HALO_RADII = {"halo": 1.1, "far_halo": 1.8}  # in cells


def cluster_observables(grid: Grid, cells: ShowerCells, pairs: NDArray) -> Observables:
    """Those of whole clusters, and of each halo. `pairs` (2, pairs) are the cells that touch."""
    observables = _measure_clusters(cells, pairs)
    centre_layer = cells.showers.mean(cells.cell[:, 2], cells.energy)[cells.showers.group]
    depth = (cells.cell[:, 2] - centre_layer) * grid.pitch[2] / np.mean(grid.pitch[:2])
    for halo, radius in _HALO_RADII.items():
        is_kept = cells.radius > radius
        kept = cells.only(is_kept)
        kept_pairs = (is_kept.cumsum() - 1)[pairs[:, is_kept[pairs].all(axis=0)]]
        measured = _measure_contacts(kept, kept_pairs)
        measured |= _measure_branches(kept, kept_pairs, depth[is_kept])
        observables |= {f"{halo}_{name}": values for name, values in measured.items()}
    return observables


def _measure_clusters(cells: ShowerCells, pairs: NDArray) -> Observables:
    clusters = connected_groups(pairs, len(cells.energy))
    showers = cells.showers.containing(clusters)
    size = clusters.sum()
    by_size = np.lexsort((-size, showers.group))
    lesser = by_size[1:][np.diff(showers.group[by_size]) == 0]  # all but each shower's largest
    second_size = np.nan_to_num(showers.only(lesser).max(size[lesser]))
    return {
        "clusters": showers.sum(),
        "single_cell_clusters": showers.sum(size == 1),
        "second_cluster_cells": second_size,
        "large_second_cluster": (second_size >= _LARGE_CLUSTER_CELLS).astype(np.float64),
        "energy_outside_largest_cluster": cells.showers.mean(
            np.isin(clusters.group, lesser), cells.energy
        ),
    }


def _measure_contacts(cells: ShowerCells, pairs: NDArray) -> Observables:
    """How the cells touch those of the layer before, and those of their own."""
    first, second = pairs
    move = cells.cell[second] - cells.cell[first]
    is_deeper = move[:, 2] > 0
    is_straight = ~move[:, :2].any(axis=1)
    contacts = cells.showers.only(first)
    energy_change = np.abs(np.log(cells.energy[second] / cells.energy[first]))
    radius_gained = cells.radius[second] - cells.radius[first]
    is_step = is_deeper & ~is_straight
    rows = np.arange(len(cells.energy))
    return {
        "cells": cells.showers.sum(),
        "lone_share": cells.showers.mean(~np.isin(rows, pairs)),
        "continuing_share": cells.showers.mean(np.isin(rows, second[is_straight])),
        "stepping_share": cells.showers.mean(np.isin(rows, second[is_step])),
        "in_layer_share": cells.showers.mean(np.isin(rows, pairs[:, ~is_deeper])),
        "outward_steps": contacts.sum(is_step * radius_gained),
        "energy_change": contacts.only(is_straight).mean(energy_change[is_straight]),
    }


def _measure_branches(cells: ShowerCells, pairs: NDArray, depth: NDArray) -> Observables:
    """`depth` is each cell's distance along z from its shower's centroid, in widths of a cell."""
    clusters = connected_groups(pairs, len(cells.energy))
    showers = cells.showers.containing(clusters)
    size = clusters.sum()
    is_branch = size >= _LEAST_BRANCH_CELLS
    branches = showers.only(is_branch)

    pos = np.column_stack([cells.offset, depth])
    centre, length, thickness, direction = _shapes(clusters, pos, is_branch)
    outward = centre / np.linalg.norm(centre, axis=1, keepdims=True)
    radial = centre[:, :2] / np.maximum(np.hypot(*centre[:, :2].T), 1e-9)[:, None]
    radial_share = (direction[:, :2] * radial).sum(axis=1) ** 2
    across_share = (direction[:, :2] ** 2).sum(axis=1)
    pointing = (direction * outward).sum(axis=1) ** 2 - 0.5

    log_energy = np.log(cells.energy)
    layer = cells.cell[:, 2]
    layers = clusters.max(layer) + clusters.max(-layer) + 1

    def trend(values: NDArray, against: NDArray) -> NDArray:
        """The slope of a line through each branch, times the spread that it was fitted over."""
        centred = against - clusters.mean(against)[clusters.group]
        spread = np.sqrt(clusters.sum(centred**2) + 0.1)
        return branches.sum((clusters.sum(values * centred) / spread)[is_branch])

    return {
        "single_cells": showers.sum(size == 1),
        "branches": branches.sum(),
        "branch_cells": branches.sum(size[is_branch]),
        "greatest_branch_length": branches.max(length),
        "greatest_branch_layers": branches.max(layers[is_branch]),
        "branch_thickness": branches.mean(thickness),
        "branch_pointing": branches.sum(length * pointing),
        "radial_branch_length": branches.sum(length * radial_share),
        "tangential_branch_length": branches.sum(length * (across_share - radial_share)),
        "branch_log_energy": branches.mean(clusters.mean(log_energy)[is_branch]),
        "radius_rise_with_depth": trend(cells.radius, depth),
        "energy_rise_with_depth": trend(log_energy, depth),
        "energy_rise_with_radius": trend(log_energy, cells.radius),
    }


def _shapes(clusters: Groups, pos: NDArray, chosen: NDArray) -> tuple[NDArray, ...]:
    """The centre, length, thickness and direction of the chosen clusters, by principal axes."""
    centre = np.column_stack([clusters.mean(along) for along in pos.T])
    centred = (pos - centre[clusters.group]).T
    covariance = np.array([[clusters.mean(a * b)[chosen] for a in centred] for b in centred]).T
    variance, axes = np.linalg.eigh(covariance)
    length = np.sqrt(12 * variance[:, 2])  # of an even rod
    return centre[chosen], length, np.sqrt(variance[:, 1].clip(min=0)), axes[:, :, 2]
