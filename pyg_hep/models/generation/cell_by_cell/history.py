"""The distributions that the network gives each true cell, after the true cells before it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_hep import ops
from pyg_hep.models.generation.cell_by_cell.line import Line
from pyg_hep.models.generation.cell_by_cell.network import Candidates, CellNetwork
from pyg_hep.models.generation.showers import Cells

__all__ = ["true_draws"]


def true_draws(
    network: CellNetwork, line: Line, cells: Cells, max_level: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Logits and the true class, for the draws of the layer, x, y and the energy.

    `cells` are folded and count from the margin's edge, and their energy is in thresholds.
    """
    marks, totals, bins = network.marks, network.totals, network.energy_bins
    showers = len(line.x) // totals.rows
    order = cells.energy.argsort(descending=True, stable=True)
    row, by_row = (cells.shower * totals.rows + cells.cell[:, 2] + 1)[order].sort(stable=True)
    shower, cell, energy = (column[order[by_row]] for column in cells)
    layer, cell, here = cell[:, 2] + 1, cell[:, :2], line.at(row)
    log_energy = energy.log().clamp(min=0).unsqueeze(1)
    energy_bin = (log_energy[:, 0].sqrt() / max_level * bins).long().clamp(max=bins - 1)

    clock = marks.clock(layer)
    patch, xs, ys, written = _replay(network, shower, cell, energy_bin, clock, here)
    x_site = xs.sites.gather(1, cell[:, :1])
    place = network.chosen_place(x_site, ys, cell[:, 1:])
    description, added = network.described(place, energy_bin, log_energy, cell - here.pos)
    tallied = totals.tallied(marks.tallied(written, clock, place.code), log_energy, here.worth)

    # The states are those after each cell, and then those in which each shower starts.
    sums, tallies, description = (
        pad(rows, (0, 0, 0, showers))
        for rows in (*totals.after_each(row, showers, added, tallied), description)
    )
    state_row = torch.cat([row, torch.arange(showers, device=row.device) * totals.rows])
    state_layer, number = pad(layer, (0, showers)), torch.arange(len(row), device=row.device)
    before = (len(row) + shower).where((shower != shower.roll(1)) | (number == 0), number - 1)
    advance = layer - state_layer[before] + 1
    ceiling = pad(energy_bin, (0, showers))[before].where(advance == 1, bins)

    features = line.features[state_row]
    hidden, layer_logits = network.layer_logits(sums, tallies, description, features, state_layer)
    hidden = hidden.index_select(0, before)
    hidden, x_logits = network.x_logits(hidden, advance, here.features, patch, xs)
    hidden, y_logits = network.y_logits(hidden, x_site, ys)
    return [
        (layer_logits, torch.zeros_like(state_row).scatter(0, before, advance)),
        (x_logits, cell[:, 0]),
        (y_logits, cell[:, 1]),
        (network.energy_logits(hidden, place, ceiling), energy_bin),
    ]


def _replay(
    network: CellNetwork,
    shower: Tensor,
    cell: Tensor,
    energy_bin: Tensor,
    clock: Tensor,
    here: Line,
) -> tuple[Tensor, Candidates, Candidates, Tensor]:
    """What each cell finds in the table of marks (patch, columns, its column), and what it writes.

    A mark depends on what its cell found, so the table is replayed once for each kind of place.
    """
    marks = network.marks
    places = marks.places(*cell.unbind(1))
    whole_row = torch.arange(marks.width, device=cell.device).expand(len(cell), -1)

    def read(wanted: Tensor, marked: Tensor, values: Tensor) -> Tensor:
        return ops.replay_reads(wanted, marked, values, shower, marks.size)

    own, provisional = places[:, :1], marks.marks(clock, energy_bin, 0 * clock)[:, :1]
    written = marks.marks(clock, energy_bin, marks.codes(read(own, own, provisional), clock))
    patch = marks.codes(read(marks.patch(here.x, here.y), places[:, :-1], written), clock)
    column = read(cell[:, :1] * marks.width + whole_row, places[:, :-1], written)
    ys = network.candidates(column, clock, network.y_sites, here.y)
    column_mark = marks.column_mark(written, clock, ys.codes.gather(1, cell[:, 1:]), ys.codes)
    of_columns = torch.cat([written[:, -2:], column_mark], dim=1)
    columns = read(marks.column_row * marks.width + whole_row, places[:, -3:], of_columns)
    return patch, network.candidates(columns, clock, network.x_sites, here.x), ys, written
