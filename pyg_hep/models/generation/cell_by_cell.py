r"""Our fastest generator: it draws one cell after another, on the grid itself.

Cells are ordered by layer, then by falling energy. Each takes four categorical draws: how many
layers to advance (or to stop), x, y, and the energy's bin in :math:`\sqrt{\log E / E_0}`.

There is no recurrent network. The past enters as `Marks`, and as running sums
:math:`\sum_j \lambda^{l - l_j} \exp d_j` of each cell's learned description :math:`d_j`. Both can
be had for all cells at once, so training is one pass of a perceptron over every cell.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.loops import repeat_while
from pyg_hep.models.generation.cell_network import DECAYS, CellNetwork
from pyg_hep.models.generation.config import CellByCellConfig
from pyg_hep.models.generation.folding import Fold
from pyg_hep.models.generation.marks import MARGIN, TALLIES
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.showers import Cells, Particles

__all__ = ["CellByCell"]

_NUMBERS_PER_CELL = 5
# A shower is ended at this many times the cells of the largest that was trained on.
_CELL_MARGIN = 1.25
# Showers are drawn together, until their tables and random numbers would fill this many words.
_BATCH_SHOWERS, _BATCH_WORDS = 2048, 1 << 25


class _Line(NamedTuple):
    """The particle in each layer, with a row for each `shower * (layers + 1) + layer`."""

    features: Tensor
    pos: Tensor
    """Where it crosses, in cells."""
    x: Tensor
    y: Tensor
    """The nearest cell of the grid."""
    place: Tensor
    """That cell's place in a table of marks, as a column."""

    def at(self, row: Tensor) -> "_Line":
        return _Line(*(table.index_select(0, row) for table in self))


class _State(NamedTuple):
    """The showers that go on, after their last cell."""

    shower: Tensor
    layer: Tensor
    features: Tensor
    sums: Tensor
    tallies: Tensor
    description: Tensor
    energy_bin: Tensor


class CellByCell(nn.Module):
    """An exact likelihood, trained by cross-entropy on the true history."""

    mean_hits: Tensor
    max_hits: Tensor
    max_level: Tensor
    max_response: Tensor
    left: Tensor
    handed_on: Tensor

    def __init__(self, config: CellByCellConfig, grid: Grid) -> None:
        super().__init__()
        self.config, self.grid, self.output_grid = config, grid, grid
        self.network = CellNetwork(config, grid)
        for name in "mean_hits", "max_hits", "max_level", "max_response":
            self.register_buffer(name, torch.ones(()))
        left = torch.tensor(DECAYS) ** torch.arange(grid.shape[2] + 1).unsqueeze(1)
        self.register_buffer("left", left.where(left > 1e-12, 0), persistent=False)
        # After an advance of one layer, its cells may carry on. After more, none may.
        handed_on = torch.zeros(grid.shape[2] + 1, 2 * TALLIES, 2 * TALLIES)
        handed_on[0], handed_on[1, :TALLIES, TALLIES:] = torch.eye(2 * TALLIES), torch.eye(TALLIES)
        self.register_buffer("handed_on", handed_on, persistent=False)

    @property
    def most_cells(self) -> int:
        """A shower ends here at the latest."""
        return int(self.max_hits)

    @property
    def batch_showers(self) -> int:
        """How many showers to draw at once."""
        words = self.network.marks.size + 2 * _NUMBERS_PER_CELL * self.most_cells
        return max(min(_BATCH_SHOWERS, _BATCH_WORDS // words), 1)

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the scales and the limits."""
        showers = len(particles.phi)
        self.mean_hits.fill_(len(cells.energy) / showers)
        self.max_hits.copy_((_CELL_MARGIN * cells.shower.bincount().max()).ceil())
        self.max_level.copy_((1.3 * cells.energy.max() / self.grid.threshold).log().sqrt())
        response = ops.segment_sum(cells.energy, cells.shower, showers) / particles.momentum
        self.max_response.copy_(response.max().clamp(min=1))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """Nats a cell: `totals` for the layers and the end, and `cells` for place and energy."""
        network, marks, showers = self.network, self.network.marks, len(condition)
        bins, (fold, line) = self.config.energy_bins, self._line(particles, condition)
        order = cells.energy.argsort(descending=True, stable=True)
        row = cells.shower * len(self.left) + cells.cell[:, 2] + 1
        row, by_row = row[order].sort(stable=True)
        shower, cell, energy = (column[order[by_row]] for column in cells)
        layer, cell = cell[:, 2] + 1, fold.cells(cell[:, :2], shower) + MARGIN
        log_energy = (energy / self.grid.threshold).log().clamp(min=0)
        energy_bin = (log_energy.sqrt() / self.max_level * bins).long().clamp(max=bins - 1)

        # The states are those after each cell, and then those in which each shower starts.
        number, start = torch.arange(len(row), device=row.device), row.new_zeros(showers)
        first = (shower != shower.roll(1)) | (number == 0)
        before, state_layer = (
            (len(row) + shower).where(first, number - 1),
            torch.cat([layer, start]),
        )
        advance = layer - state_layer[before] + 1
        ceiling = torch.cat([energy_bin, start])[before].where(advance == 1, bins)

        (x, y), clock, here = cell.unbind(1), marks.clock(layer), line.at(row)
        places = marks.places(x, y)
        provisional = marks.marks(clock, energy_bin, 0 * clock)[:, :1]
        earlier = ops.replay_reads(places[:, :1], places[:, :1], provisional, shower, marks.size)
        written = marks.marks(clock, energy_bin, marks.codes(earlier, clock))
        whole_row = torch.arange(marks.width, device=row.device)
        patch, column = (
            ops.replay_reads(wanted, places[:, :-1], written, shower, marks.size)
            for wanted in (here.place + marks.patch, x.unsqueeze(1) * marks.width + whole_row)
        )
        ys = network.candidates(column, clock, network.y_sites, here.y)
        column_mark = marks.column_mark(written, clock, ys.codes.gather(1, cell[:, 1:]), ys.codes)
        wanted = (marks.column_row * marks.width + whole_row).expand(len(row), -1)
        columns = ops.replay_reads(
            wanted, places[:, -3:], torch.cat([written[:, -2:], column_mark], 1), shower, marks.size
        )
        xs = network.candidates(columns, clock, network.x_sites, here.x)
        x_site = xs.sites.gather(1, cell[:, :1])
        place = network.chosen_place(x_site, ys, cell[:, 1:])
        description, added = network.described(
            place, energy_bin, log_energy.unsqueeze(1), cell - here.pos
        )

        state_row = torch.cat([row, torch.arange(showers, device=row.device) * len(self.left)])
        after = (
            *self._running_sums(added, marks.tallied(written, clock, place.code), row, showers),
            description,
        )
        past = (nn.functional.pad(rows, (0, 0, 0, showers)) for rows in after)
        hidden, logits = network.layer_logits(*past, line.features[state_row], state_layer)
        going_on = torch.zeros_like(state_row).scatter(0, before, advance)
        hidden, x_logits = network.x_logits(
            hidden.index_select(0, before), advance, here.features, marks.codes(patch, clock), xs
        )
        hidden, y_logits = network.y_logits(hidden, x_site, ys)
        energy_logits = network.energy_logits(hidden, place, ceiling)
        draws = (x_logits, x), (y_logits, y), (energy_logits, energy_bin)
        nats = {
            "totals": cross_entropy(logits, going_on, reduction="sum"),
            "cells": sum(cross_entropy(*pair, reduction="sum") for pair in draws),
        }
        return {stage: total / (showers * self.mean_hits) for stage, total in nats.items()}

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw until every shower has ended."""
        network, (fold, line) = self.network, self._line(particles, condition)
        showers, most = condition.size(0), sampling.most_cells
        uniform = sampling.uniform(most, _NUMBERS_PER_CELL).flatten(0, 1)
        # An exported loop may neither change a tensor in place nor drop the showers that ended.
        exporting = torch.compiler.is_exporting()
        put = Tensor.scatter if exporting else Tensor.scatter_

        def step(
            number: Tensor, _going: Tensor, table: Tensor, found: Tensor, *before: Tensor
        ) -> Any:
            shower = torch.zeros(1, dtype=torch.long) if exporting else before[0]
            slot, state = shower * most + number, _State(shower, *before[1:])
            state, going, cell, places, marks = self._next(
                state, line, table, uniform.index_select(0, slot)
            )
            table = put(table, 0, places.flatten(), marks.to(table.dtype).flatten())
            found = put(found, 0, slot.unsqueeze(1).expand_as(cell), cell)
            kept = (
                state
                if exporting
                else (rows.index_select(0, on) for on in going.nonzero().T for rows in state)
            )
            return number + 1, going.any() & (number + 1 < most), table, found, *kept

        shower = torch.arange(showers, device=condition.device)
        sums, tallies, description = (
            condition.new_zeros(showers, n)
            for n in (len(DECAYS) * network.summed, 2 * TALLIES, network.widths[1])
        )
        state = _State(
            shower,
            0 * shower,
            line.features[shower * len(self.left)],
            sums,
            tallies,
            description,
            0 * shower,
        )
        table = shower.new_zeros(
            showers * network.marks.size, dtype=torch.long if exporting else torch.int16
        )
        start = (
            shower.new_zeros(()),
            shower.new_ones((), dtype=torch.bool),
            table,
            condition.new_zeros(showers * most, 4),
        )
        found = repeat_while(lambda _, going, *__: going, step, *start, *state)[3]
        slot = found[:, 2].nonzero().squeeze(1)
        shower, (cell, layer, log_energy) = slot // most, found[slot].split([2, 1, 1], dim=1)
        cell = torch.cat([fold.undo(cell.long() - MARGIN, shower), layer.long() - 1], dim=1)
        return Cells(shower, cell, self._within_budget(log_energy[:, 0], shower, particles))

    def _next(
        self, state: _State, line: _Line, table: Tensor, uniform: Tensor
    ) -> tuple[_State, Tensor, Tensor, Tensor, Tensor]:
        """Draw a cell for each shower.

        Returns:
            The new state; whether each shower goes on; its cell as x, y, layer (0 if it ended) and
            log energy; and the places in `table` that the cell marks, with those marks.
        """
        network, marks, bins = self.network, self.network.marks, self.config.energy_bins
        u_layer, u_x, u_y, u_bin, u_within = uniform.split(1, dim=1)
        rows, first_row = table.view(-1, marks.width), state.shower * (marks.column_row + 1)
        first_place = (state.shower * marks.size).unsqueeze(1)

        hidden, logits = network.layer_logits(
            state.sums, state.tallies, state.description, state.features, state.layer
        )
        advance = ops.choose(logits, u_layer)
        going, moved = advance > 0, (advance - 1).clamp(min=0)
        layer = state.layer + moved
        here, clock = line.at(state.shower * len(self.left) + layer), marks.clock(layer)

        patch = marks.codes(table.take(first_place + marks.patch + here.place), clock)
        xs = network.candidates(
            rows.index_select(0, first_row + marks.column_row), clock, network.x_sites, here.x
        )
        hidden, logits = network.x_logits(hidden, advance, here.features, patch, xs)
        x = ops.choose(logits, u_x)

        x_site = xs.sites.gather(1, x_column := x.unsqueeze(1))
        ys = network.candidates(rows.index_select(0, first_row + x), clock, network.y_sites, here.y)
        hidden, logits = network.y_logits(hidden, x_site, ys)
        y = ops.choose(logits, u_y)

        place = network.chosen_place(x_site, ys, y_column := y.unsqueeze(1))
        logits = network.energy_logits(hidden, place, state.energy_bin.where(advance == 1, bins))
        energy_bin = ops.choose(logits, u_bin)
        level = (energy_bin.unsqueeze(1) + u_within) * (self.max_level / bins)
        log_energy = level * level

        cell = torch.cat([x_column, y_column, (layer * going).unsqueeze(1)], dim=1).to(level.dtype)
        description, added = network.described(
            place, energy_bin, log_energy, cell[:, :2] - here.pos
        )
        left = self.left.unsqueeze(2).index_select(0, moved)
        sums = (state.sums.unflatten(1, (len(DECAYS), -1)) * left + added.unsqueeze(1)).flatten(1)
        written = marks.marks(clock, energy_bin, place.code)
        tallies = (state.tallies.unsqueeze(1) @ self.handed_on.index_select(0, moved)).squeeze(1)
        tallies = tallies + marks.tallied(written, clock, place.code)
        written = torch.cat(
            [written, marks.column_mark(written, clock, place.code, ys.codes)], dim=1
        )
        state = _State(state.shower, layer, here.features, sums, tallies, description, energy_bin)
        return (
            state,
            going,
            torch.cat([cell, log_energy], dim=1),
            first_place + marks.places(x, y),
            written,
        )

    def _within_budget(self, log_energy: Tensor, shower: Tensor, particles: Particles) -> Tensor:
        """Energies in GeV. A shower that would hold more than its particle is scaled down."""
        energy, budget = (
            self.grid.threshold * log_energy.exp(),
            self.max_response * particles.momentum,
        )
        total = ops.segment_sum(energy, shower, budget.size(0))
        return energy * (0.9999 * budget / total).clamp(max=1)[shower]

    def _running_sums(
        self, added: Tensor, tallied: Tensor, row: Tensor, showers: int
    ) -> tuple[Tensor, Tensor]:
        """The sums and the tallies after each cell, as `sample` has them. `row` is sorted."""
        rows, both, widths = (
            len(self.left),
            torch.cat([added, tallied], dim=1),
            [added.size(1), 2 * TALLIES],
        )
        # One cumulative sum runs through the batch, so it needs float64 to be cut into layers.
        so_far = nn.functional.pad(both.T.double().cumsum(dim=1), (1, 0))
        start = so_far.index_select(1, torch.searchsorted(row, row))
        sums, tallies = (so_far[:, 1:] - start).T.to(added.dtype).split(widths, dim=1)
        layer_sums, layer_tallies = ops.segment_sum(both, row, showers * rows).split(widths, dim=1)
        gap = torch.arange(rows, device=row.device).unsqueeze(1) - torch.arange(
            rows, device=row.device
        )
        left = (self.left[gap.clamp(min=0)] * (gap > 0).unsqueeze(2)).mT.flatten(0, 1)
        carried = (left @ layer_sums.unflatten(0, (showers, rows))).view(
            showers * rows, len(DECAYS), -1
        )
        tallies = tallies + layer_tallies.index_select(0, row - 1) @ self.handed_on[1]
        return (carried.index_select(0, row) + sums.unsqueeze(1)).flatten(1), tallies.detach()

    def _line(self, particles: Particles, condition: Tensor) -> tuple[Fold, _Line]:
        grid, rows = self.grid, len(self.left)
        fold = Fold.of(condition[:, 2:], grid, self.config.fold)
        origin, pitch = (condition.new_tensor(values) for values in (grid.origin, grid.pitch))
        layer = torch.arange(-1, rows - 1, device=condition.device).unsqueeze(1)
        mm = fold.vector(particles.slopes()).unsqueeze(1) * (origin[2] + pitch[2] * layer)
        pos = (mm - origin[:2]) / pitch[:2]
        cell = pos.round().clamp(min=0).minimum(fold.last.to(pos.dtype))
        particle = torch.cat([condition[:, :2], 3 * fold.vector(condition[:, 2:]) - 2], dim=1)
        features = [
            particle.unsqueeze(1).expand(-1, rows, -1),
            (4 * layer / rows - 2).expand(pos.size(0), -1, -1),
            3 * (pos - cell).clamp(-2, 2),
            (2 * torch.pi * pos).cos(),
        ]
        x, y = (cell.long() + MARGIN).unbind(2)
        place = (x * self.network.marks.width + y).unsqueeze(2)
        tables = torch.cat(features, dim=2), pos + MARGIN, x, y, place
        return fold, _Line(*(table.flatten(0, 1).clone() for table in tables))
