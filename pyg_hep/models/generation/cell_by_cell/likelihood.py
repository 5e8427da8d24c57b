"""The distributions that the network gives each true cell, after the true cells before it.

These are the distributions of `drawing`. But since the shower is known, the hit map and the totals
that each cell would have met are computed for all cells at once, with no loop.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_hep import ops
from pyg_hep.models.generation.cell_by_cell.hit_map import CELL_ENTRIES
from pyg_hep.models.generation.cell_by_cell.network import END, SAME_LAYER, Candidates, CellNetwork
from pyg_hep.models.generation.cell_by_cell.running_totals import Totals, added_counts
from pyg_hep.models.generation.cell_by_cell.shower_axis import ShowerAxis
from pyg_hep.models.generation.cells import Cells

__all__ = ["Prediction", "predict_true_cells"]


class Prediction(NamedTuple):
    """One stage's logits (draws, classes), and the class that each draw really had."""

    logits: Tensor
    true_class: Tensor


class _MapReadings(NamedTuple):
    """What each cell found in its shower's hit map, and the records that it wrote there."""

    patch_codes: Tensor
    columns: Candidates
    cells: Candidates
    records: Tensor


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

    # What each cell found in the hit map, and what it added to the totals.
    stamp = network.hit_map.stamp(layer)
    found = _replay_hit_maps(network, cells.shower, across, energy_bin, stamp, axis)
    x_term = found.columns.offset_term.gather(1, across[:, :1])
    chosen = network.chosen_cell(x_term, found.cells, across[:, 1:])
    description = network.description(chosen, energy_bin, log_energy, across - axis.pos)
    hit_counts = network.hit_map.count_changes(found.records, stamp, chosen.old_code)
    added = Totals(
        sums=network.added_sums(description),
        counts=added_counts(hit_counts, log_energy, axis.threshold_share),
    )
    totals = network.running_totals.after_each_cell(added, shower_layer, showers)

    # An advance is drawn from each state: the one after each cell, and each shower's empty one.
    state_totals = Totals(*(pad(total, (0, 0, 0, showers)) for total in totals))
    state_description = pad(description, (0, 0, 0, showers))
    state_layer = pad(layer, (0, showers))
    state_energy_bin = pad(energy_bin, (0, showers))
    layer_zero = torch.arange(showers, device=layer.device) * rows
    state_axis_features = axes.features[torch.cat([shower_layer, layer_zero])]
    hidden, advance_logits = network.advance_logits(
        state_totals, state_description, state_axis_features, state_layer
    )

    # Each cell follows one of those states. A state that no cell follows ends its shower.
    previous = _previous_states(cells.shower)
    advance = layer - state_layer[previous] + SAME_LAYER
    true_advance = torch.full_like(state_layer, END).scatter(0, previous, advance)
    hidden = hidden.index_select(0, previous)
    hidden, x_logits = network.x_logits(
        hidden, advance, axis.features, found.patch_codes, found.columns
    )
    hidden, y_logits = network.y_logits(hidden, x_term, found.cells)
    energy_logits = network.energy_logits(hidden, chosen, advance, state_energy_bin[previous])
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
    axis: ShowerAxis,
) -> _MapReadings:
    """A record depends on what its cell found, so the maps are replayed in three rounds."""
    hit_map = network.hit_map
    x, y = across.unbind(1)
    entries = hit_map.hit_entries(x, y)
    whole_row = torch.arange(hit_map.row_length, device=x.device).expand(len(x), -1)

    def replay(read_entries: Tensor, written_entries: Tensor, records: Tensor) -> Tensor:
        return ops.replay_reads(read_entries, written_entries, records, shower, hit_map.size)

    # 1. Whether a hit continues a track depends only on the age of the earlier hit at its (x, y).
    own_entry = entries[:, :1]
    dated = hit_map.hit_records(stamp, energy_bin, old_code=torch.zeros_like(stamp))[:, :1]
    earlier_hit = hit_map.read_cells(replay(own_entry, own_entry, dated), stamp)
    records = hit_map.hit_records(stamp, energy_bin, earlier_hit)

    # 2. With those records: the patch around the axis, and the cells of each hit's column.
    cell_entries = entries[:, :CELL_ENTRIES]
    cell_records = records[:, :CELL_ENTRIES]
    patch_entries = hit_map.patch_entries(axis.nearest_x, axis.nearest_y)
    patch_codes = hit_map.read_cells(replay(patch_entries, cell_entries, cell_records), stamp)
    row_of_x = replay(x.unsqueeze(1) * hit_map.row_length + whole_row, cell_entries, cell_records)
    cells = network.y_candidates(row_of_x, stamp, axis.nearest_y)

    # 3. A column's record follows from its cells.
    old_code = cells.codes.gather(1, y.unsqueeze(1))
    own_column = hit_map.column_record(records, stamp, old_code, cells.codes)
    column_records = torch.cat([records[:, CELL_ENTRIES:], own_column], dim=1)
    last_row = hit_map.row_of_columns * hit_map.row_length + whole_row
    row_of_columns = replay(last_row, entries[:, CELL_ENTRIES:], column_records)
    columns = network.x_candidates(row_of_columns, stamp, axis.nearest_x)
    return _MapReadings(patch_codes, columns, cells, records)
