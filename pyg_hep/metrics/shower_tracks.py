"""Finds the tracks inside showers, and measures how they move.

- A *spot* is a group of cells that touch within one layer. A particle that crosses the layer alone
  leaves a spot of one cell, or of two at a boundary. The spot lies at its most energetic cell.
- A *track* is a chain of such small spots in three or more successive layers, in which each touches
  the next and no other. An *incoming* track starts in the first layer. The rest are *secondary*.
- A *step* is a track's move from one layer to the next, if it changes x or y. A track that comes
  from the shower's core steps outwards, and one step seldom undoes the last.
"""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.metrics.shower_cells import Groups, Observables, ShowerCells
from pyg_hep.metrics.shower_neighbors import connected_groups

__all__ = ["track_observables"]

_MOST_SPOT_CELLS = 2
_LEAST_TRACK_LAYERS = 3
_STEEP_TRACK_LAYERS = 10
_STEEP_TRACK_CELLS = 3  # how far such a track moves across


def track_observables(cells: ShowerCells, pairs: NDArray) -> Observables:
    """The observables of both kinds of track. `pairs` (2, pairs) are the cells that touch."""
    in_one_layer = cells.cell[pairs[0], 2] == cells.cell[pairs[1], 2]
    spot_of_cell = connected_groups(pairs[:, in_one_layer], len(cells.energy))
    spot_cells = spot_of_cell.sum().astype(np.int64)
    peak = np.lexsort((cells.energy, spot_of_cell.group))[spot_cells.cumsum() - 1]
    spots = cells.only(peak)._replace(energy=spot_of_cell.sum(cells.energy))

    chains = _chains(spot_of_cell.group[pairs[:, ~in_one_layer]], spot_cells)
    layer = spots.cell[:, 2]
    is_on_track = chains.sum()[chains.group] >= _LEAST_TRACK_LAYERS
    is_incoming = chains.sum(layer == 0)[chains.group] > 0
    along_chains = np.lexsort((layer, chains.group))

    observables = {"largest_spot_cells": spots.showers.max(spot_cells)}
    for kind, is_of_kind in ("incoming", is_incoming), ("secondary", ~is_incoming):
        rows = along_chains[(is_on_track & is_of_kind)[along_chains]]
        measured = _measure(spots.only(rows), chains.group[rows], spot_cells[rows])
        observables |= {f"{kind}_{name}": values for name, values in measured.items()}
    return observables


def _chains(touching: NDArray, spot_cells: NDArray) -> Groups:
    """The chain of each spot, from those that touch in successive layers. A large one is alone."""
    spots = len(spot_cells)
    links = np.stack(np.divmod(np.unique(touching[0] * spots + touching[1]), max(spots, 1)))
    is_only_link = [np.bincount(end)[end] == 1 for end in links]
    joins_small_spots = spot_cells[links] <= _MOST_SPOT_CELLS
    return connected_groups(links[:, np.all([*is_only_link, *joins_small_spots], axis=0)], spots)


def _measure(spots: ShowerCells, chain: NDArray, spot_cells: NDArray) -> Observables:
    """The spots are in order along each track."""
    _, first, track, layers = np.unique(
        chain, return_index=True, return_inverse=True, return_counts=True
    )
    last = first + layers - 1
    tracks = spots.showers.only(first)
    radius = spots.radius

    goes_on = np.flatnonzero(np.diff(track) == 0)
    move = spots.cell[goes_on + 1, :2] - spots.cell[goes_on, :2]
    energy_change = np.abs(np.log(spots.energy[goes_on + 1] / spots.energy[goes_on]))

    before_step = goes_on[move.any(axis=1)]
    step = move[move.any(axis=1)]
    steps = spots.showers.only(before_step)
    outward = _cosines(step, spots.offset[before_step] + step / 2)

    has_next_step = np.flatnonzero(np.diff(track[before_step]) == 0)
    turn = _cosines(step[has_next_step], step[has_next_step + 1])
    turns = steps.only(has_next_step)

    net_move = spots.cell[last, :2] - spots.cell[first, :2]
    reach = np.hypot(*net_move.T)
    path = Groups(track[before_step], len(first)).sum(np.abs(step).sum(axis=1))
    detour = path - np.abs(net_move).sum(axis=1)
    is_steep = (layers >= _STEEP_TRACK_LAYERS) & (reach >= _STEEP_TRACK_CELLS) & (detour == 0)
    return {
        "tracks": tracks.sum(),
        "steep_straight_tracks": tracks.sum(is_steep),
        "layers": tracks.sum(layers),
        "longest_layers": tracks.max(layers),
        "greatest_reach": tracks.max(reach),
        "greatest_end_radius": tracks.max(radius[last]),
        "radius_gained": tracks.mean(radius[last] - radius[first]),
        "detour": tracks.sum(detour),
        "steps": steps.sum(),
        "outward_cosine": steps.mean(outward),
        "outward_steps": steps.sum(outward),
        "turn_cosine": turns.mean(turn),
        "turn_back_share": turns.mean(turn < 0),
        "two_cell_share": spots.showers.mean(spot_cells == 2),
        "energy_change": spots.showers.only(goes_on).mean(energy_change),
    }


def _cosines(first: NDArray, second: NDArray) -> NDArray:
    """Between the rows of two arrays (N, 2). It is 0 beside a vector of no length."""
    lengths = np.hypot(*first.T) * np.hypot(*second.T)
    return (first * second).sum(axis=1) / np.maximum(lengths, 1e-9)
