"""The distributions that the network gives each true cell, after the true cells before it.

These are the distributions of `drawing`. But since the shower is known, the hit map and the totals
that each cell would have met are computed for all cells at once, with no loop.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_hep import ops
from pyg_hep.models.generation.cell_by_cell.advances import END, SAME_LAYER
from pyg_hep.models.generation.cell_by_cell.hit_map import CELL_ENTRIES
from pyg_hep.models.generation.cell_by_cell.network import Candidates, CellNetwork, measurements
from pyg_hep.models.generation.cell_by_cell.running_totals import Totals, added_counts
from pyg_hep.models.generation.cell_by_cell.shower_axis import ShowerAxis
from pyg_hep.models.generation.cell_by_cell.track_attention import Keys
from pyg_hep.models.generation.cells import Cells

__all__ = ["Prediction", "predict_true_cells"]


class Prediction(NamedTuple):
    """One stage's logits (draws, classes), and the class that each draw really had."""

    logits: Tensor
    true_class: Tensor


class _MapReadings(NamedTuple):
    """What each cell found in its shower's hit map, and how it changed its own entry."""

    patch_codes: Tensor
    columns: Candidates
    cells: Candidates
    change: Tensor
    """Its new and its old code."""


def predict_true_cells(
    network: CellNetwork, axes: ShowerAxis, cells: Cells, max_level: Tensor
) -> list[Prediction]:
    """The predictions for the advance, x, y and the energy.

    `cells` are as `draw_cells` gives them, but may be in any order.
    """
    rows = network.running_totals.rows
    showers = len(axes.pos) // rows
    cells, shower_layer = _in_drawing_order(cells, rows)
    across = cells.cell[:, :2]
    layer = cells.cell[:, 2]
    axis = axes.at(shower_layer)
    log_energy = cells.energy.log().clamp(min=0).unsqueeze(1)
    level = log_energy[:, 0].sqrt()
    energy_bin = (level / max_level * network.energy_bins).long().clamp(max=network.energy_bins - 1)
    measured = measurements(log_energy, across - axis.pos)

    # An advance is drawn from each state: the one after each cell, and each shower's empty one.
    # Each cell follows one of those states. A state that no cell follows ends its shower.
    previous = _previous_states(cells.shower)
    state_layer = pad(layer, (0, showers))
    advance = layer - state_layer[previous] + SAME_LAYER
    true_advance = torch.full_like(state_layer, END).scatter(0, previous, advance)
    state_keys = keys = parent = None
    if (memory := network.recent_cells) and network.attention:
        recent = memory.after_each_cell(cells.shower, cells.cell, measured, axis.nearest)
        recent = pad(recent, (0, 0, 0, 0, 0, showers))
        before = recent.index_select(0, previous)
        parent = memory.parent(before, advance - SAME_LAYER, across.to(before.dtype))
        state_keys = network.attention.keys(recent)
        keys = Keys(*(table.index_select(0, previous) for table in state_keys))

    # What each cell found in the hit map, and what it added to the totals.
    stamp = network.hit_map.stamp(layer)
    found = _replay_hit_maps(network, cells.shower, across, energy_bin, stamp, axis.nearest)
    x_term = found.columns.offset_term.gather(1, across[:, :1])
    chosen = network.chosen_cell(x_term, found.cells, across[:, 1:])
    description = network.description(chosen, energy_bin, measured)
    hit_counts = network.hit_map.count_changes(found.change)
    added = Totals(
        sums=network.added_sums(description),
        counts=added_counts(hit_counts, log_energy, axis.threshold_share),
    )
    totals = network.running_totals.after_each_cell(added, shower_layer, showers)

    state_totals = Totals(
        pad(totals.sums, (0, 0, 0, 0, 0, showers)), pad(totals.counts, (0, 0, 0, showers))
    )
    state_description = pad(description, (0, 0, 0, showers))
    state_energy_bin = pad(energy_bin, (0, showers))
    layer_zero = torch.arange(showers, device=layer.device) * rows
    state_axis_features = axes.features[torch.cat([shower_layer, layer_zero])]
    hidden, advance_logits = network.advance_logits(
        state_totals, state_description, state_axis_features, state_layer, state_keys
    )
    hidden = hidden.index_select(0, previous)
    hidden, x_logits = network.x_logits(
        hidden, advance, axis.features, found.patch_codes, found.columns, keys
    )
    hidden, y_logits = network.y_logits(hidden, across[:, :1], x_term, found.cells, keys)
    energy_logits = network.energy_logits(
        hidden, chosen, advance, state_energy_bin[previous], parent
    )
    return [
        Prediction(advance_logits, true_advance),
        Prediction(x_logits, across[:, 0]),
        Prediction(y_logits, across[:, 1]),
        Prediction(energy_logits, energy_bin),
    ]


def _in_drawing_order(cells: Cells, rows: int) -> tuple[Cells, Tensor]:
    """The cells by shower, layer and falling energy, and each one's `shower * rows + layer`."""
    by_energy = cells.energy.argsort(descending=True, stable=True)
    shower_layer = cells.shower * rows + cells.cell[:, 2]
    shower_layer, by_layer = shower_layer[by_energy].sort(stable=True)
    order = by_energy[by_layer]
    return Cells(*(column[order] for column in cells)), shower_layer


def _previous_states(shower: Tensor) -> Tensor:
    """For each cell: the state after the cell before it, or else its shower's empty state."""
    number = torch.arange(len(shower), device=shower.device)
    is_first = (shower != shower.roll(1)) | (number == 0)
    return torch.where(is_first, len(shower) + shower, number - 1)


def _replay_hit_maps(
    network: CellNetwork,
    shower: Tensor,
    across: Tensor,
    energy_bin: Tensor,
    stamp: Tensor,
    axis_cell: Tensor,
) -> _MapReadings:
    """A record depends on what its cell found, so the maps are replayed in three rounds."""
    hit_map = network.hit_map
    x, y = across.unbind(1)
    axis_x, axis_y = axis_cell.long().unbind(1)
    entries = hit_map.hit_entries(x, y)
    whole_row = torch.arange(hit_map.row_length, device=x.device).expand(len(x), -1)

    def replay(read_entries: Tensor, written_entries: Tensor, records: Tensor) -> Tensor:
        return ops.replay_reads(read_entries, written_entries, records, shower, hit_map.size)

    # 1. Whether a hit continues a track depends only on the age of the earlier hit at its (x, y).
    own_entry = entries[:, :1]
    dated = hit_map.new_code(energy_bin, old_code=torch.zeros_like(stamp)) + stamp
    earlier_hit = hit_map.read_cells(replay(own_entry, own_entry, dated), stamp)
    new_code = hit_map.new_code(energy_bin, earlier_hit)
    records = hit_map.hit_records(new_code, stamp)

    # 2. With those records: the patch around the axis, and the cells of each hit's column.
    cell_entries = entries[:, :CELL_ENTRIES]
    cell_records = records[:, :CELL_ENTRIES]
    patch_entries = hit_map.patch_entries(axis_x, axis_y)
    patch_codes = hit_map.read_cells(replay(patch_entries, cell_entries, cell_records), stamp)
    row_of_x = replay(x.unsqueeze(1) * hit_map.row_length + whole_row, cell_entries, cell_records)
    cells = network.y_candidates(row_of_x, stamp, axis_y)

    # 3. A column's record follows from its cells.
    change = torch.cat([new_code, cells.codes.gather(1, y.unsqueeze(1))], dim=1)
    own_column = hit_map.column_record(change, stamp, cells.codes)
    column_records = torch.cat([records[:, CELL_ENTRIES:], own_column], dim=1)
    last_row = hit_map.row_of_columns * hit_map.row_length + whole_row
    row_of_columns = replay(last_row, entries[:, CELL_ENTRIES:], column_records)
    columns = network.x_candidates(row_of_columns, stamp, axis_x)
    return _MapReadings(patch_codes, columns, cells, change)
