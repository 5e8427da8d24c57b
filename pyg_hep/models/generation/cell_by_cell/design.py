"""The design as `ShowerGenerator` sees it: its scales, its loss and its showers."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cell_by_cell.drawing import NUMBERS_PER_CELL, draw_cells
from pyg_hep.models.generation.cell_by_cell.folding import Fold
from pyg_hep.models.generation.cell_by_cell.history import true_draws
from pyg_hep.models.generation.cell_by_cell.line import Line
from pyg_hep.models.generation.cell_by_cell.marks import MARGIN
from pyg_hep.models.generation.cell_by_cell.network import CellNetwork
from pyg_hep.models.generation.config import CellByCellConfig
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.showers import Cells, Particles

__all__ = ["CellByCell"]

# A shower is ended at this many times the cells of the largest that was trained on.
_CELL_MARGIN = 1.25
# Showers are drawn together, until their tables and random numbers would fill this many words.
_BATCH_SHOWERS, _BATCH_WORDS = 4096, 1 << 26


class CellByCell(nn.Module):
    """An exact likelihood, trained by cross-entropy on the true history."""

    mean_hits: Tensor
    max_hits: Tensor
    max_level: Tensor
    max_response: Tensor
    mean_response: Tensor

    def __init__(self, config: CellByCellConfig, grid: Grid) -> None:
        super().__init__()
        self.config, self.grid, self.output_grid = config, grid, grid
        self.network = CellNetwork(config, grid)
        for name in "mean_hits", "max_hits", "max_level", "max_response", "mean_response":
            self.register_buffer(name, torch.ones(()))

    @property
    def most_cells(self) -> int:
        """A shower ends here at the latest."""
        return int(self.max_hits)

    @property
    def batch_showers(self) -> int:
        """How many showers to draw at once."""
        words = self.network.marks.size + 2 * NUMBERS_PER_CELL * self.most_cells
        return max(min(_BATCH_SHOWERS, _BATCH_WORDS // words), 1)

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the scales and the limits."""
        showers = len(particles.phi)
        self.mean_hits.fill_(len(cells.energy) / showers)
        self.max_hits.copy_((_CELL_MARGIN * cells.shower.bincount().max()).ceil())
        self.max_level.copy_((1.3 * cells.energy.max() / self.grid.threshold).log().sqrt())
        response = ops.segment_sum(cells.energy, cells.shower, showers) / particles.momentum
        self.mean_response.copy_(response.mean())
        self.max_response.copy_(response.max().clamp(min=1))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """Nats a cell: `totals` for the layers and the end, and `cells` for place and energy."""
        fold, line = self._line(particles, condition)
        across = fold.cells(cells.cell[:, :2], cells.shower) + MARGIN
        cell = torch.cat([across, cells.cell[:, 2:]], dim=1)
        folded = Cells(cells.shower, cell, cells.energy / self.grid.threshold)
        layers, *others = (
            cross_entropy(*draw, reduction="sum") / (len(condition) * self.mean_hits)
            for draw in true_draws(self.network, line, folded, self.max_level)
        )
        return {"totals": layers, "cells": torch.stack(others).sum()}

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw showers. One that would hold more than its particle is scaled down."""
        fold, line = self._line(particles, condition)
        uniform = sampling.uniform(sampling.most_cells, NUMBERS_PER_CELL)
        shower, cell, thresholds = draw_cells(self.network, line, uniform, self.max_level)
        cell = torch.cat([fold.undo(cell[:, :2] - MARGIN, shower), cell[:, 2:]], dim=1)
        energy = self.grid.threshold * thresholds
        budget = 0.9999 * self.max_response * particles.momentum
        scale = (budget / ops.segment_sum(energy, shower, budget.size(0))).clamp(max=1)
        return Cells(shower, cell, energy * scale[shower])

    def _line(self, particles: Particles, condition: Tensor) -> tuple[Fold, Line]:
        fold = Fold.of(condition[:, 2:], self.grid, self.config.fold)
        return fold, Line.of(particles, condition, fold, self.grid, self.mean_response)
