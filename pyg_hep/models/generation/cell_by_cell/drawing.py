"""Draws a batch of showers side by side. Each step of the loop adds one cell to each of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep import ops
from pyg_hep.loops import repeat_while
from pyg_hep.models.generation.cell_by_cell.advances import END, SAME_LAYER
from pyg_hep.models.generation.cell_by_cell.network import CellNetwork, measurements
from pyg_hep.models.generation.cell_by_cell.recent_cells import ROW
from pyg_hep.models.generation.cell_by_cell.running_totals import (
    COUNT_CHANNELS,
    DECAYS,
    Totals,
    added_counts,
)
from pyg_hep.models.generation.cell_by_cell.shower_axis import ShowerAxis
from pyg_hep.models.generation.cells import Cells
from pyg_hep.translatable import translatable

__all__ = [
    "NUMBERS_PER_CELL",
    "ShowerState",
    "draw_cells",
    "empty_hit_maps",
    "restored_state",
    "without_ended",
    "write",
]

NUMBERS_PER_CELL = 5
"""One for each of the four draws, and one that places the energy within its bin."""


class ShowerState(NamedTuple):
    """One row for each shower that has not ended, as it stands after its latest cell."""

    shower: Tensor
    layer: Tensor
    energy_bin: Tensor
    axis_features: Tensor
    sums: Tensor
    counts: Tensor
    description: Tensor
    recent: Tensor


class _NewCells(NamedTuple):
    """What one step has drawn for each of those showers."""

    has_cell: Tensor
    """False where the shower has ended instead."""
    cell: Tensor
    """x, y, the advance and the log energy, (showers, 4)."""
    entries: Tensor
    records: Tensor
    """Where the hit maps are to be written, and with what."""


def draw_cells(network: CellNetwork, axis: ShowerAxis, uniform: Tensor, max_level: Tensor) -> Cells:
    """Draw showers from numbers in [0, 1) of the shape (showers, most cells, NUMBERS_PER_CELL).

    The cells are folded, x and y include the margin, and the energy is in thresholds.
    """
    showers, most_cells, _ = uniform.shape
    # Cell n of a shower has the row `shower * most_cells + n`, here and in `drawn`.
    uniform = uniform.flatten(0, 1).to(axis.pos.dtype)
    bin_width = max_level / network.energy_bins

    def is_unfinished(_number: Tensor, unfinished: Tensor, *_: Tensor) -> Tensor:
        return unfinished

    def step(
        number: Tensor, _unfinished: Tensor, hit_maps: Tensor, drawn: Tensor, *carried: Tensor
    ) -> tuple[Tensor, ...]:
        state = restored_state(carried)
        row = state.shower * most_cells + number
        numbers = uniform.index_select(0, row)
        state, new = _draw_next_cell(network, axis, state, hit_maps, numbers, bin_width)
        hit_maps = write(hit_maps, new.entries.flatten(), new.records.to(hit_maps.dtype).flatten())
        drawn = write(drawn, row.unsqueeze(1).expand_as(new.cell), new.cell)
        state, any_left = without_ended(state, new.has_cell)
        number = number + 1
        return number, any_left & (number < most_cells), hit_maps, drawn, *state

    number = torch.zeros((), dtype=torch.long, device=uniform.device)
    hit_maps = empty_hit_maps(showers * network.hit_map.size, uniform.device)
    drawn = uniform.new_zeros(showers * most_cells, 4)
    start = _starting_state(network, axis, showers)
    _, _, _, drawn, *_ = repeat_while(
        is_unfinished, step, number, number == 0, hit_maps, drawn, *start
    )

    advance = drawn[:, 2].long()
    row = (advance > END).nonzero().squeeze(1)
    layer = (advance - SAME_LAYER).view(showers, most_cells).cumsum(dim=1).view(-1, 1)
    across, _, log_energy = drawn[row].split([2, 1, 1], dim=1)
    cell = torch.cat([across.long(), layer[row]], dim=1)
    return Cells(row // most_cells, cell, log_energy[:, 0].exp())


def _starting_state(network: CellNetwork, axis: ShowerAxis, showers: int) -> ShowerState:
    shower = torch.arange(showers, device=axis.pos.device)
    recent_cells = 0 if network.recent_cells is None else network.recent_cells.length
    return ShowerState(
        shower=shower,
        layer=torch.zeros_like(shower),
        energy_bin=torch.zeros_like(shower),
        axis_features=axis.features.index_select(0, shower * network.running_totals.rows),
        sums=axis.pos.new_zeros(showers, len(DECAYS), network.summed_channels),
        counts=axis.pos.new_zeros(showers, COUNT_CHANNELS),
        description=axis.pos.new_zeros(showers, network.description_channels),
        recent=axis.pos.new_zeros(showers, recent_cells, ROW),
    )


def _draw_next_cell(
    network: CellNetwork,
    axes: ShowerAxis,
    state: ShowerState,
    hit_maps: Tensor,
    uniform: Tensor,
    bin_width: Tensor,
) -> tuple[ShowerState, _NewCells]:
    """A shower that ends here goes through the other draws too, and their result is dropped."""
    hit_map = network.hit_map
    memory = network.recent_cells
    map_rows = hit_maps.view(-1, hit_map.row_length)
    first_row = state.shower * hit_map.rows
    first_entry = (state.shower * hit_map.size).unsqueeze(1)
    for_advance, for_x, for_y, for_energy, within_bin = uniform.split(1, dim=1)

    # 1. End the shower, or choose the cell's layer.
    totals = Totals(state.sums, state.counts)
    recent = state.recent
    keys = network.keys(recent)
    hidden, logits = network.advance_logits(
        totals, state.description, state.axis_features, state.layer, keys
    )
    advance = ops.choose(logits, for_advance)
    has_cell = advance > END
    layers_moved = network.layers_moved.index_select(0, advance)
    layer = state.layer + layers_moved
    axis = axes.at(state.shower * network.running_totals.rows + layer)
    stamp = hit_map.stamp(layer)
    axis_x, axis_y = axis.nearest.long().unbind(1)

    # 2. Choose its column, from the hits around the axis and the state of each column.
    patch_entries = first_entry + hit_map.patch_entries(axis_x, axis_y)
    patch_codes = hit_map.read_cells(ops.look_up(hit_maps, patch_entries), stamp)
    row_of_columns = map_rows.index_select(0, first_row + hit_map.row_of_columns)
    columns = network.x_candidates(row_of_columns, stamp, axis_x)
    hidden, logits = network.x_logits(hidden, advance, axis.features, patch_codes, columns, keys)
    x = ops.choose(logits, for_x)
    x_column = x.unsqueeze(1)
    x_term = columns.offset_term.gather(1, x_column)

    # 3. Choose the cell in that column.
    cells = network.y_candidates(map_rows.index_select(0, first_row + x), stamp, axis_y)
    hidden, logits = network.y_logits(hidden, x_column, x_term, cells, keys)
    y = ops.choose(logits, for_y)
    y_column = y.unsqueeze(1)
    chosen = network.chosen_cell(x_term, cells, y_column)
    across = torch.cat([x_column, y_column], dim=1).to(logits.dtype)
    parent = None if memory is None else memory.parent(recent, layers_moved, across)

    # 4. Choose its energy.
    logits = network.energy_logits(hidden, chosen, advance, state.energy_bin, parent)
    energy_bin = ops.choose(logits, for_energy)
    level = (energy_bin.unsqueeze(1) + within_bin) * bin_width
    log_energy = level * level

    # Remember the cell, in the hit map, in the totals and among the recent cells.
    measured = measurements(log_energy, across - axis.pos)
    description = network.description(chosen, energy_bin, measured)
    new_code = hit_map.new_code(energy_bin, chosen.old_code)
    change = torch.cat([new_code, chosen.old_code], dim=1)
    records = hit_map.hit_records(new_code, stamp)
    column_record = hit_map.column_record(change, stamp, cells.codes)
    added = Totals(
        sums=network.added_sums(description),
        counts=added_counts(hit_map.count_changes(change), log_energy, axis.threshold_share),
    )
    totals = network.running_totals.after_next_cell(totals, added, layers_moved)
    if memory is not None and parent is not None:
        own_row = memory.new_row(measured, across, axis.nearest, parent.row)
        recent = memory.after_next_cell(recent, parent, own_row, measured)

    new = _NewCells(
        has_cell=has_cell,
        cell=torch.cat([across, advance.unsqueeze(1).to(level.dtype), log_energy], dim=1),
        entries=first_entry + hit_map.hit_entries(x, y),
        records=torch.cat([records, column_record], dim=1),
    )
    return ShowerState(
        state.shower, layer, energy_bin, axis.features, *totals, description, recent
    ), new


@translatable
def empty_hit_maps(entries: int, device: torch.device) -> Tensor:
    """The tables of all the showers, end to end. Short integers keep more of them in the cache."""
    return torch.zeros(entries, dtype=torch.int16, device=device)


@translatable
def write(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """`table`, with `values` at the rows `index`. The table that was given is used up."""
    return table.scatter_(0, index, values)


@translatable
def restored_state(carried: tuple[Tensor, ...]) -> ShowerState:
    """The state, from the plain tensors that the loop carries."""
    return ShowerState(*carried)


@translatable
def without_ended(state: ShowerState, has_cell: Tensor) -> tuple[ShowerState, Tensor]:
    """The state of the showers that go on, and whether there are any. `state` is used up.

    Few end at each step, so the last rows move into their places, and the others stay.
    """
    kept = has_cell.nonzero().squeeze(1)
    count = len(kept)
    if count == len(has_cell):
        return state, has_cell.any()
    gaps = has_cell[:count].logical_not().nonzero().squeeze(1)
    moved = kept[count - len(gaps) :]
    filled = (rows.index_copy_(0, gaps, rows.index_select(0, moved)) for rows in state)
    return ShowerState(*(rows[:count] for rows in filled)), has_cell.any()
