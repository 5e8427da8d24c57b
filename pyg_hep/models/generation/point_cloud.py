"""The paper's fast point cloud diffusion, FPCD."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from pyg_hep import diffusion, ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.config import PointCloudConfig
from pyg_hep.models.generation.first_stage import FirstStage
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.models.generation.showers import Cells, Particles, repeat_each
from pyg_hep.nn import DeepSetsScoreNet, DiffusionHead

__all__ = ["PointCloud"]


class PointCloud(nn.Module):
    """Draws a shower's hit count and energy, then each point's position and energy.

    Positions are smeared over their cell for training, and rounded after sampling. Nothing keeps
    two points out of one cell, so the read-out merges them.
    """

    batch_showers = 64  # more would fall out of the processor's cache
    mean_hits: Tensor

    def __init__(self, config: PointCloudConfig, grid: Grid, condition_channels: int) -> None:
        super().__init__()
        self.output_grid = grid
        self.totals = FirstStage(
            2, condition_channels, config.first_stage_width, config.first_stage_layers
        )
        self.scaler = LogitScaler(4)
        self.network = DeepSetsScoreNet(
            4, condition_channels + 2, config.width, config.blocks, config.heads, config.expansion
        )
        self.head = DiffusionHead(config.width, 4, 2 * config.width)
        self.register_buffer("mean_hits", torch.ones(()))

    @property
    def most_cells(self) -> int:
        """No shower has more."""
        return int((self.totals.scaler.low + self.totals.scaler.span)[0].exp()) + 1

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the scales."""
        self.totals.scaler.fit(self._totals(cells, len(particles.phi)))
        self.scaler.fit(self._points(cells))
        self.mean_hits.fill_(len(cells.energy) / len(particles.phi))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """The loss of each stage, of order one."""
        totals, x = self._totals(cells, len(condition)), self.scaler(self._points(cells))
        t = torch.rand(len(condition), device=x.device)
        x_t, velocity = diffusion.perturb(x, t[cells.shower], torch.randn_like(x))
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)
        predicted = self.head(self.network(x_t, t, context, cells.shower))
        numbers = len(condition) * self.mean_hits * x.size(1)
        return {
            "totals": self.totals.loss(totals, condition),
            "cells": diffusion.velocity_loss(predicted, velocity) / numbers,
        }

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Deposits, before the read-out."""
        totals = self.totals.sample(condition, sampling)
        sizes = (totals[:, 0].exp() - 1).floor().long().clamp(min=0)
        shower = repeat_each(sizes)
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)
        layout = ops.SetLayout.from_batch(shower)

        def velocity(x_t: Tensor, t: Any) -> Tensor:
            times = t * x_t.new_ones(context.size(0))
            return self.head(self.network(x_t, times, context, shower, layout=layout))

        points = self.scaler.inverse(sampling.denoise(velocity, (4,), shower))
        last = shower.new_tensor(self.output_grid.shape) - 1
        cell = points[:, :3].round().long().clamp(min=0).minimum(last)
        return Cells(shower, cell, 10 ** points[:, 3])

    def _totals(self, cells: Cells, showers: int) -> Tensor:
        """Logarithms of the hit count, smeared up to the next, and of the energy."""
        hits = cells.shower.bincount(minlength=showers)
        energy = scatter(cells.energy, cells.shower, dim_size=showers) + self.output_grid.threshold
        return torch.stack([(hits + torch.rand_like(energy)).log1p(), energy.log10()], dim=1)

    def _points(self, cells: Cells) -> Tensor:
        smear = torch.rand(cells.cell.shape, device=cells.cell.device) - 0.5
        return torch.cat([cells.cell + smear, cells.energy.log10().unsqueeze(1)], dim=1)
