"""The paper's fast point cloud diffusion, FPCD.

A first stage draws a shower's number of hits and its energy. A second draws that many points, each
with a position and an energy. Positions are smeared over their cell for training, and rounded
after sampling. Nothing keeps two points out of one cell, so the read-out merges them.
"""

from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch_geometric.utils import scatter

from pyg_hep import diffusion, ops
from pyg_hep.geometry import Calorimeter
from pyg_hep.models.generation.cells import Cells, Particles, repeat_each
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.first_stage import FirstStage
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.models.generation.score_net_config import ScoreNetConfig
from pyg_hep.nn import DeepSetsScoreNet, DiffusionHead

__all__ = ["PointCloud", "PointCloudConfig"]

_TOTALS = 2  # the number of hits, and the energy
_POINT_CHANNELS = 4  # x, y, the layer and the energy


class PointCloudConfig(ScoreNetConfig):
    """The sizes of the two stages."""

    first_stage_width: PositiveInt = 128
    first_stage_layers: PositiveInt = 5


@register_design
class PointCloud(ShowerDesign):
    """Diffuses a shower's hit count and energy, then each point's position and energy."""

    name = "point_cloud"
    Config = PointCloudConfig
    search_space: ClassVar = {"blocks": [2, 4, 8], "width": [32, 64, 128]}
    default_training = "fpcd-paper"
    uses_diffusion = True

    mean_hits: Tensor

    def __init__(
        self, config: PointCloudConfig, calorimeter: Calorimeter, condition_channels: int
    ) -> None:
        super().__init__(config, calorimeter, condition_channels)
        self.totals = FirstStage(
            _TOTALS, condition_channels, config.first_stage_width, config.first_stage_layers
        )
        self.scaler = LogitScaler(_POINT_CHANNELS)
        self.network = DeepSetsScoreNet(
            _POINT_CHANNELS,
            condition_channels + _TOTALS,
            config.width,
            config.blocks,
            config.heads,
            config.expansion,
        )
        self.head = DiffusionHead(config.width, _POINT_CHANNELS, 2 * config.width)
        self.register_buffer("mean_hits", torch.ones(()))

    @property
    def most_cells(self) -> int:
        """The first stage draws no more hits than its scaler's range holds."""
        largest_totals = self.totals.scaler.low + self.totals.scaler.span
        return int(largest_totals[0].exp()) + 1

    def condition_readers(self) -> list[tuple[nn.Module, int]]:
        """Each stage reads it beside the time."""
        return [self.totals.time.condition_reader(), self.network.time.condition_reader()]

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the ranges of the totals and of the points."""
        self.totals.scaler.fit(self._totals(cells, len(particles.phi)))
        self.scaler.fit(self._points(cells))
        self.mean_hits.fill_(len(cells.energy) / len(particles.phi))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """The mean squared error of the velocity, in each stage."""
        totals = self._totals(cells, len(condition))
        x = self.scaler(self._points(cells))
        t = torch.rand(len(condition), device=x.device)
        x_t, velocity = diffusion.perturb(x, t[cells.shower], torch.randn_like(x))
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)
        predicted = self.head(self.network(x_t, t, context, cells.shower))
        typical_size = len(condition) * self.mean_hits * x.size(1)
        return {
            "totals": self.totals.loss(totals, condition),
            "cells": diffusion.velocity_loss(predicted, velocity) / typical_size,
        }

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw the totals, and then the points."""
        totals = self.totals.sample(condition, sampling)
        sizes = (totals[:, 0].exp() - 1).floor().long().clamp(min=0)
        shower = repeat_each(sizes)
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)
        layout = ops.SetLayout.from_batch(shower)

        def velocity(x_t: Tensor, t: Any) -> Tensor:
            times = t * x_t.new_ones(context.size(0))
            return self.head(self.network(x_t, times, context, shower, layout=layout))

        points = self.scaler.inverse(sampling.denoise(velocity, (_POINT_CHANNELS,), shower))
        last_cell = shower.new_tensor(self.grid.shape) - 1
        cell = points[:, :3].round().long().clamp(min=0).minimum(last_cell)
        return Cells(shower, cell, 10 ** points[:, 3])

    def _totals(self, cells: Cells, showers: int) -> Tensor:
        """Logarithms of the hit count, smeared up to the next, and of the energy."""
        hits = cells.shower.bincount(minlength=showers)
        energy = scatter(cells.energy, cells.shower, dim_size=showers) + self.grid.threshold
        return torch.stack([(hits + torch.rand_like(energy)).log1p(), energy.log10()], dim=1)

    def _points(self, cells: Cells) -> Tensor:
        """Positions in cells, smeared over each cell, and the logarithm of the energy."""
        smear = torch.rand(cells.cell.shape, device=cells.cell.device) - 0.5
        return torch.cat([cells.cell + smear, cells.energy.log10().unsqueeze(1)], dim=1)
