"""Draws showers side by side, one cell of each a step. The same loop is exported."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep import ops
from pyg_hep.loops import repeat_while
from pyg_hep.models.generation.cell_by_cell.line import Line
from pyg_hep.models.generation.cell_by_cell.network import CellNetwork
from pyg_hep.models.generation.showers import Cells

__all__ = ["NUMBERS_PER_CELL", "draw_cells"]

NUMBERS_PER_CELL = 5


class _State(NamedTuple):
    """The showers that go on, after their last cell."""

    shower: Tensor
    layer: Tensor
    energy_bin: Tensor
    features: Tensor
    sums: Tensor
    tallies: Tensor
    description: Tensor


class _Drawn(NamedTuple):
    going: Tensor
    """Whether there is a cell, or the shower has ended."""
    cell: Tensor
    """x, y, the layer (0 if there is no cell) and the log energy."""
    places: Tensor
    marks: Tensor


def draw_cells(network: CellNetwork, line: Line, uniform: Tensor, max_level: Tensor) -> Cells:
    """Cells as `true_draws` takes them, from numbers (showers, most cells, NUMBERS_PER_CELL)."""
    (showers, most, _), uniform = uniform.shape, uniform.flatten(0, 1).to(line.pos.dtype)
    # An exported loop has one shower, and may not change a tensor in place.
    exporting = torch.compiler.is_exporting()
    put = Tensor.scatter if exporting else Tensor.scatter_
    bin_width = max_level / network.energy_bins

    def step(
        number: Tensor, _going: Tensor, table: Tensor, found: Tensor, *before: Tensor
    ) -> tuple[Tensor, ...]:
        state = _State(torch.zeros(1, dtype=torch.long) if exporting else before[0], *before[1:])
        slot = state.shower * most + number
        state, drawn = _next(network, line, state, table, uniform.index_select(0, slot), bin_width)
        table = put(table, 0, drawn.places.flatten(), drawn.marks.to(table.dtype).flatten())
        found = put(found, 0, slot.unsqueeze(1).expand_as(drawn.cell), drawn.cell)
        number = number + 1
        if exporting:
            return number, drawn.going.squeeze(0) & (number < most), table, found, *state
        kept = drawn.going.nonzero().squeeze(1)
        return (
            number,
            drawn.going.any() & (number < most),
            table,
            found,
            *(rows.index_select(0, kept) for rows in state),
        )

    shower = torch.arange(showers, device=uniform.device)
    past = (uniform.new_zeros(showers, width) for width in network.past_widths)
    state = _State(
        shower, 0 * shower, 0 * shower, line.at(shower * network.totals.rows).features, *past
    )
    table = shower.new_zeros(showers * network.marks.size, dtype=None if exporting else torch.int16)
    number, found = shower.new_zeros(()), uniform.new_zeros(showers * most, 4)
    found = repeat_while(
        lambda _, going, *__: going, step, number, number == 0, table, found, *state
    )[3]
    slot = found[:, 2].nonzero().squeeze(1)
    cell, layer, log_energy = found[slot].split([2, 1, 1], dim=1)
    return Cells(slot // most, torch.cat([cell, layer - 1], dim=1).long(), log_energy[:, 0].exp())


def _next(
    network: CellNetwork,
    line: Line,
    state: _State,
    table: Tensor,
    uniform: Tensor,
    bin_width: Tensor,
) -> tuple[_State, _Drawn]:
    marks, totals, shower = network.marks, network.totals, state.shower
    u_layer, u_x, u_y, u_bin, u_within = uniform.split(1, dim=1)
    rows, first_row = table.view(-1, marks.width), shower * (marks.column_row + 1)
    first_place = (shower * marks.size).unsqueeze(1)

    past = state.sums, state.tallies, state.description
    hidden, logits = network.layer_logits(*past, state.features, state.layer)
    advance = ops.choose(logits, u_layer)
    going, moved = advance > 0, (advance - 1).clamp(min=0)
    layer = state.layer + moved
    here, clock = line.at(shower * totals.rows + layer), marks.clock(layer)

    patch = marks.codes(ops.look_up(table, first_place + marks.patch(here.x, here.y)), clock)
    columns = rows.index_select(0, first_row + marks.column_row)
    xs = network.candidates(columns, clock, network.x_sites, here.x)
    hidden, logits = network.x_logits(hidden, advance, here.features, patch, xs)
    x = ops.choose(logits, u_x)

    x_site = xs.sites.gather(1, x_column := x.unsqueeze(1))
    ys = network.candidates(rows.index_select(0, first_row + x), clock, network.y_sites, here.y)
    hidden, logits = network.y_logits(hidden, x_site, ys)
    y = ops.choose(logits, u_y)

    place = network.chosen_place(x_site, ys, y_column := y.unsqueeze(1))
    ceiling = state.energy_bin.where(advance == 1, network.energy_bins)
    energy_bin = ops.choose(network.energy_logits(hidden, place, ceiling), u_bin)
    level = (energy_bin.unsqueeze(1) + u_within) * bin_width
    log_energy = level * level

    cell = torch.cat([x_column, y_column, (layer * going).unsqueeze(1)], dim=1).to(level.dtype)
    description, added = network.described(place, energy_bin, log_energy, cell[:, :2] - here.pos)
    written = marks.marks(clock, energy_bin, place.code)
    tallied = totals.tallied(marks.tallied(written, clock, place.code), log_energy, here.worth)
    after = totals.after_one(state.sums, state.tallies, moved, added, tallied)
    written = torch.cat([written, marks.column_mark(written, clock, place.code, ys.codes)], dim=1)
    drawn = _Drawn(
        going, torch.cat([cell, log_energy], 1), first_place + marks.places(x, y), written
    )
    return _State(shower, layer, energy_bin, here.features, *after, description), drawn
