"""The cell-by-cell design as `ShowerGenerator` sees it: its settings, losses and showers."""

from typing import ClassVar

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pyg_hep import ops
from pyg_hep.geometry import Calorimeter
from pyg_hep.models.generation.cell_by_cell.drawing import NUMBERS_PER_CELL, draw_cells
from pyg_hep.models.generation.cell_by_cell.folding import Fold
from pyg_hep.models.generation.cell_by_cell.hit_map import MARGIN
from pyg_hep.models.generation.cell_by_cell.likelihood import predict_true_cells
from pyg_hep.models.generation.cell_by_cell.network import CellNetwork
from pyg_hep.models.generation.cell_by_cell.shower_axis import ShowerAxis
from pyg_hep.models.generation.cells import Cells, Particles
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.settings import Settings

__all__ = ["CellByCell", "CellByCellConfig"]

# How far a shower may exceed the training sample, in its cells and in the energy of one cell.
_HITS_HEADROOM = 1.25
_ENERGY_HEADROOM = 1.3
# Showers are drawn together, until their hit maps, cells and random numbers fill this many words.
_WORDS_PER_DRAW = 1 << 26
_MOST_SHOWERS_PER_DRAW = 4096
# `voxels` is as fast at a share of about 0.01.
_DENSE_SHARE = 0.02


class CellByCellConfig(Settings):
    """The size of the network."""

    width: PositiveInt = 128
    summed_channels: PositiveInt = 24
    energy_bins: PositiveInt = 64
    recent_cells: NonNegativeInt = 8
    """How many of the latest cells outside the core are remembered for their tracks."""
    fold: bool = True
    """Take the grid's mirror symmetries to hold for showers too. A magnetic field breaks them."""


@register_design
class CellByCell(ShowerDesign):
    """Draws one cell after another. It has an exact likelihood, which training maximises."""

    name = "cell_by_cell"
    Config = CellByCellConfig
    search_space: ClassVar = {"width": [64, 128, 192], "summed_channels": [12, 24, 48]}
    default_training = "showers"
    traced_alone = True

    mean_hits: Tensor
    max_hits: Tensor
    max_level: Tensor
    """The upper edge of the last energy bin."""
    max_response: Tensor
    """A shower's response is its energy over its particle's momentum."""
    mean_response: Tensor

    def __init__(
        self, config: CellByCellConfig, calorimeter: Calorimeter, condition_channels: int
    ) -> None:
        super().__init__(config, calorimeter, condition_channels)
        self.network = CellNetwork(
            self.grid,
            config.width,
            config.summed_channels,
            config.energy_bins,
            config.recent_cells,
            condition_channels,
        )
        for name in "mean_hits", "max_hits", "max_level", "max_response", "mean_response":
            self.register_buffer(name, torch.ones(()))

    @property
    def most_cells(self) -> int:
        """A shower ends here at the latest."""
        return int(self.max_hits)

    @property
    def showers_per_draw(self) -> int:
        """Many, since each step of the loop does little work for one shower."""
        words_per_shower = self.network.hit_map.size + 2 * NUMBERS_PER_CELL * self.most_cells
        return max(min(_MOST_SHOWERS_PER_DRAW, _WORDS_PER_DRAW // words_per_shower), 1)

    def condition_readers(self) -> list[tuple[nn.Module, int]]:
        """It leads the features of the axis, which are these layers' last inputs."""
        network = self.network
        readers = network.embed, network.x_stage.mix
        return [(layer, layer.in_features - network.axis_channels) for layer in readers]

    def advice(self, lit_share: float) -> str | None:
        """Each cell takes a step of the loop."""
        is_dense = lit_share > _DENSE_SHARE
        return "`train voxels` suits such dense showers better" if is_dense else None

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the typical and the greatest number of hits and energy."""
        showers = len(particles.phi)
        self.mean_hits.fill_(len(cells.energy) / showers)
        self.max_hits.copy_((_HITS_HEADROOM * cells.shower.bincount().max()).ceil())
        highest_energy = _ENERGY_HEADROOM * cells.energy.max()
        self.max_level.copy_((highest_energy / self.grid.threshold).log().sqrt())
        response = ops.segment_sum(cells.energy, cells.shower, showers) / particles.momentum
        self.mean_response.copy_(response.mean())
        self.max_response.copy_(response.max().clamp(min=1))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """Cross-entropies per cell: `totals` for the advance, and `cells` for x, y and energy."""
        fold, axis = self._fold_and_axis(particles, condition)
        across = fold.cells(cells.cell[:, :2], cells.shower) + MARGIN
        layer = cells.cell[:, 2:] + 1
        energy_in_thresholds = cells.energy / self.grid.threshold
        folded = Cells(cells.shower, torch.cat([across, layer], dim=1), energy_in_thresholds)

        typical_cells = len(condition) * self.mean_hits
        advance_loss, *cell_losses = (
            cross_entropy(stage.logits, stage.true_class, reduction="sum") / typical_cells
            for stage in predict_true_cells(self.network, axis, folded, self.max_level)
        )
        return {"totals": advance_loss, "cells": torch.stack(cell_losses).sum()}

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw showers. One that would hold more energy than its particle is scaled down."""
        fold, axis = self._fold_and_axis(particles, condition)
        uniform = sampling.uniform(sampling.plan.most_cells, NUMBERS_PER_CELL)
        folded = draw_cells(self.network, axis, uniform, self.max_level)

        shower = folded.shower
        across = fold.undo(folded.cell[:, :2] - MARGIN, shower)
        layer = folded.cell[:, 2:] - 1
        energy = self.grid.threshold * folded.energy

        allowed_energy = 0.9999 * self.max_response * particles.momentum  # clear of rounding
        shower_energy = ops.segment_sum(energy, shower, allowed_energy.size(0))
        scale = (allowed_energy / shower_energy).clamp(max=1)
        return Cells(shower, torch.cat([across, layer], dim=1), energy * scale[shower])

    def _fold_and_axis(self, particles: Particles, condition: Tensor) -> tuple[Fold, ShowerAxis]:
        direction = condition[:, 2:4]  # cos phi and sin phi
        fold = Fold.of(direction, self.grid, self.config.fold)
        return fold, ShowerAxis.of(particles, condition, fold, self.grid, self.mean_response)
