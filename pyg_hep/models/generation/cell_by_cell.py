r"""Our fastest generator: it draws one cell after another, on the grid itself.

Cells are ordered by layer, then by falling energy. Each takes four categorical draws: how many
layers to advance (or to stop), x, y, and the energy's bin in :math:`\sqrt{\log E / E_0}`.

There is no recurrent network. The past enters as `Marks`, and as running sums
:math:`\sum_j \lambda^{l - l_j} \exp d_j` of each cell's learned description :math:`d_j`. Both can
be had for all cells at once, so training is one pass of a perceptron over every cell.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cell_network import DECAYS, CellNetwork, rows_of
from pyg_hep.models.generation.config import CellByCellConfig
from pyg_hep.models.generation.folding import Fold
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.showers import Cells, Particles
from pyg_hep.ops.backend import repeat_while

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
    cell: Tensor
    """The nearest cell of the grid: x, y, and its place in a table."""


class CellByCell(nn.Module):
    """An exact likelihood, trained by cross-entropy on the true history."""

    mean_hits: Tensor
    max_hits: Tensor
    max_level: Tensor
    max_response: Tensor
    left: Tensor

    def __init__(self, config: CellByCellConfig, grid: Grid) -> None:
        super().__init__()
        self.config, self.grid, self.output_grid = config, grid, grid
        self.network = CellNetwork(config, grid)
        for name in "mean_hits", "max_hits", "max_level", "max_response":
            self.register_buffer(name, torch.ones(()))
        left = torch.tensor(DECAYS) ** torch.arange(grid.shape[2] + 1).unsqueeze(1)
        self.register_buffer("left", left.where(left > 1e-12, 0), persistent=False)

    @property
    def batch_showers(self) -> int:
        """How many showers to draw at once."""
        words = self.network.marks.size + 2 * _NUMBERS_PER_CELL * int(self.max_hits)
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
        fold, line = self._line(particles, condition)
        order = cells.energy.argsort(descending=True, stable=True)
        row = cells.shower * len(self.left) + cells.cell[:, 2] + 1
        row, by_row = row[order].sort(stable=True)
        shower, cell, energy = (column[order[by_row]] for column in cells)
        layer, (x, y) = cell[:, 2:] + 1, fold.cells(cell[:, :2], shower).split(1, dim=1)
        log_energy = (energy / self.grid.threshold).log().clamp(min=0).unsqueeze(1)
        level = (log_energy.sqrt() / self.max_level).clamp(max=0.9999)
        energy_bin = (level * self.config.energy_bins).long()

        # The states are those after each cell, and then those in which each shower starts.
        number = torch.arange(len(shower), device=shower.device)
        first = (shower != shower.roll(1)) | (number == 0)
        before, start = (len(shower) + shower).where(first, number - 1), shower.new_zeros(showers, 1)
        state_layer = torch.cat([layer, start])
        advance = layer - state_layer[before] + 1
        ceiling = torch.cat([energy_bin, start])[before].where(advance == 1, self.config.energy_bins)

        places = marks.places(x, y)
        own = places[:, :1]
        earlier = ops.replay_reads(own, own, marks.marks(layer, level, 0 * x)[:, :1], shower, marks.size)
        written = marks.marks(layer, level, marks.codes(earlier, layer))

        def read(wanted: Tensor) -> Tensor:
            return ops.replay_reads(wanted.expand(len(shower), -1), places, written, shower, marks.size)

        line_x, line_y, line_place = line.cell[row].split(1, dim=1)
        patch = marks.codes(read(line_place + marks.patch), layer)
        columns = network.candidates(read(marks.columns), layer, line_x)
        column = network.candidates(read(x * marks.stride + marks.cells), layer, line_y)
        x_site = columns.sites.gather(1, x)
        place = network.chosen_place(x_site, column, y)
        miss = torch.cat([x, y], dim=1) - line.pos[row]
        description, added = network.described(place, energy_bin, log_energy, miss)

        state_row = torch.cat([row, torch.arange(showers, device=row.device) * len(self.left)])
        sums, last = (
            nn.functional.pad(rows, (0, 0, 0, showers))
            for rows in (self._running_sums(added, row, showers), description)
        )
        hidden, logits = network.layer_logits(sums, last, line.features[state_row], state_layer)
        going_on = torch.zeros_like(state_row).scatter(0, before, advance[:, 0])
        hidden, x_logits = network.x_logits(hidden.index_select(0, before), advance, line.features[row], patch, columns)
        hidden, y_logits = network.y_logits(hidden, x_site, column)
        energy_logits = network.energy_logits(hidden, place, ceiling)
        draws = (x_logits, x), (y_logits, y), (energy_logits, energy_bin)
        nats = {
            "totals": cross_entropy(logits, going_on, reduction="sum"),
            "cells": sum(cross_entropy(l, drawn[:, 0], reduction="sum") for l, drawn in draws),
        }
        return {stage: total / (showers * self.mean_hits) for stage, total in nats.items()}

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw until every shower has ended."""
        network, marks, (fold, line) = self.network, self.network.marks, self._line(particles, condition)
        showers, most, rows = condition.size(0), sampling.constant(self.max_hits), len(self.left)
        uniform = sampling.uniform(most, _NUMBERS_PER_CELL).flatten(0, 1)
        # An exported loop may neither change a tensor in place nor drop the showers that ended.
        exporting = torch.compiler.is_exporting()
        put = Tensor.scatter if exporting else Tensor.scatter_

        def step(
            slot: Tensor, shower: Tensor, layer: Tensor, sums: Tensor, last: Tensor,
            last_bin: Tensor, table: Tensor, found: Tensor, _going: Tensor,
        ) -> tuple[Tensor, ...]:
            u_layer, u_x, u_y, u_bin, u_within = rows_of(uniform, slot).split(1, dim=1)
            first_row, first_place = shower * rows, shower * marks.size

            def read(places: Tensor) -> Tensor:
                return rows_of(table, places).view_as(places)

            hidden, logits = network.layer_logits(sums, last, rows_of(line.features, first_row + layer), layer)
            advance = ops.choose(logits, u_layer)
            moved = (advance - 1).clamp(min=0)
            layer = layer + moved
            row = first_row + layer
            line_x, line_y, line_place = rows_of(line.cell, row).split(1, dim=1)
            patch = marks.codes(read(first_place + line_place + marks.patch), layer)
            columns = network.candidates(read(first_place + marks.columns), layer, line_x)
            hidden, logits = network.x_logits(hidden, advance, rows_of(line.features, row), patch, columns)
            x = ops.choose(logits, u_x)
            x_site = columns.sites.gather(1, x)
            column = network.candidates(read(first_place + x * marks.stride + marks.cells), layer, line_y)
            hidden, logits = network.y_logits(hidden, x_site, column)
            y = ops.choose(logits, u_y)
            place, ceiling = network.chosen_place(x_site, column, y), last_bin.where(advance == 1, self.config.energy_bins)
            energy_bin = ops.choose(network.energy_logits(hidden, place, ceiling), u_bin)
            level = (energy_bin + 0.9999 * u_within) / self.config.energy_bins
            log_energy, cell = (level * self.max_level).square(), torch.cat([x, y], dim=1).to(level.dtype)
            last, added = network.described(place, energy_bin, log_energy, cell - rows_of(line.pos, row))
            left = rows_of(self.left, moved)
            sums = torch.addcmul(added.unsqueeze(1), sums.view(-1, len(DECAYS), added.size(1)), left.unsqueeze(2)).flatten(1)
            written = marks.marks(layer, level, place.code).to(table.dtype)
            table = put(table, 0, (first_place + marks.places(x, y)).flatten(), written.flatten())
            going = advance > 0
            found = put(found, 0, slot.expand(-1, 4), torch.cat([cell, layer * going, log_energy], dim=1))
            slot = slot + 1
            going = going & (slot % most != 0)
            state = slot, shower, layer, sums, last, energy_bin
            if exporting:
                return slot, shower.clone(), *state[2:], table, found, going
            on = going[:, 0].nonzero()
            return *(rows_of(column, on) for column in state), table, found, going

        shower = torch.arange(showers, device=condition.device).unsqueeze(1)
        widths = len(DECAYS) * network.summed, network.widths[1]
        state = shower * most, shower, shower * 0, *(condition.new_zeros(showers, n) for n in widths), shower * 0
        table = shower.new_zeros(showers * marks.size, dtype=torch.long if exporting else torch.int16)
        found = condition.new_zeros(showers * most, 4)
        found = repeat_while(lambda *state: state[-1].any(), step, *state, table, found, shower >= 0)[-2]
        slot = found[:, 2].nonzero().squeeze(1)
        shower, (cell, layer, log_energy) = slot // most, found[slot].split([2, 1, 1], dim=1)
        cell = torch.cat([fold.undo(cell.long(), shower), layer.long() - 1], dim=1)
        return Cells(shower, cell, self._within_budget(log_energy[:, 0], shower, particles))

    def _within_budget(self, log_energy: Tensor, shower: Tensor, particles: Particles) -> Tensor:
        """Energies in GeV. A shower that would hold more than its particle is scaled down."""
        energy, budget = self.grid.threshold * log_energy.exp(), self.max_response * particles.momentum
        total = ops.segment_sum(energy, shower, budget.size(0))
        return energy * (0.9999 * budget / total).clamp(max=1)[shower]

    def _running_sums(self, added: Tensor, row: Tensor, showers: int) -> Tensor:
        """The sums after each cell, as `sample` has them. `row` is sorted."""
        rows = len(self.left)
        # One cumulative sum runs through the batch, so it needs float64 to be cut into layers.
        so_far = nn.functional.pad(added.T.double().cumsum(dim=1), (1, 0))
        start = so_far.index_select(1, torch.searchsorted(row, row))
        in_layer = (so_far[:, 1:] - start).T.to(added.dtype)
        by_layer = ops.segment_sum(added, row, showers * rows).view(showers, rows, -1)
        gap = torch.arange(rows, device=row.device).unsqueeze(1) - torch.arange(rows, device=row.device)
        left = (self.left[gap.clamp(min=0)] * (gap > 0).unsqueeze(2)).mT.flatten(0, 1)
        carried = (left @ by_layer).view(showers * rows, len(DECAYS), -1).index_select(0, row)
        return (carried + in_layer.unsqueeze(1)).flatten(1)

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
        x, y = cell.long().split(1, dim=2)
        cells = torch.cat([x, y, x * self.network.marks.stride + y], dim=2)
        return fold, _Line(*(rows.flatten(0, 1) for rows in (torch.cat(features, dim=2), pos, cells)))
