"""The paper's image model, CaloScore."""

import torch
from torch import Tensor, nn

from pyg_hep import diffusion
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.config import CaloScoreConfig
from pyg_hep.models.generation.first_stage import FirstStage
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.models.generation.showers import Cells, Particles
from pyg_hep.models.generation.voxel_unet import VoxelUNet

__all__ = ["CaloScore"]

_IMAGES_PER_CALL = 8  # more would fall out of the processor's cache


class CaloScore(nn.Module):
    """Draws each voxel layer's energy, then each voxel's share of its layer."""

    batch_showers = 64

    @property
    def most_cells(self) -> int:
        """Every voxel."""
        return self.output_grid.size

    def __init__(self, config: CaloScoreConfig, grid: Grid, condition_channels: int) -> None:
        super().__init__()
        self.grid, self.output_grid = grid, grid.voxels()
        layers = self.output_grid.shape[2]
        self.totals = FirstStage(
            layers, condition_channels, config.first_stage_width, config.first_stage_layers
        )
        self.scaler = LogitScaler(1, margin=1e-6)
        self.network = VoxelUNet(config.widths, config.blocks, condition_channels + layers)

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the scales."""
        totals, shares = self._split(cells, len(particles.phi))
        self.totals.scaler.fit(totals)
        self.scaler.fit(shares.view(-1, 1))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """The loss of each stage, of order one."""
        totals, shares = self._split(cells, len(condition))
        x, t = self.scaler(shares), torch.rand(len(condition), device=shares.device)
        x_t, velocity = diffusion.perturb(x, t, torch.randn_like(x))
        predicted = self.network(x_t, t, torch.cat([condition, self.totals.scaler(totals)], dim=1))
        return {
            "totals": self.totals.loss(totals, condition),
            "cells": diffusion.velocity_loss(predicted, velocity) / x.numel(),
        }

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Deposits on the voxel grid, before the read-out."""
        totals = self.totals.sample(condition, sampling)
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)

        def velocity(x_t: Tensor, t: float) -> Tensor:
            parts = zip(x_t.split(_IMAGES_PER_CALL), context.split(_IMAGES_PER_CALL), strict=True)
            return torch.cat([self.network(x, x.new_full((len(x),), t), c) for x, c in parts])

        nx, ny, nz = self.output_grid.shape
        shares = self.scaler.inverse(sampling.denoise(velocity, (nz, nx, ny)))
        shares = shares / shares.sum(dim=(2, 3), keepdim=True).clamp(min=1e-12)
        images = shares * (self.grid.threshold * totals.expm1())[:, :, None, None]
        shower, z, x, y = (images >= self.grid.threshold).nonzero().unbind(1)
        return Cells(shower, torch.stack([x, y, z], dim=1), images[shower, z, x, y])

    def _split(self, cells: Cells, showers: int) -> tuple[Tensor, Tensor]:
        """The logarithm of each layer's energy, and each voxel's share of it."""
        images = torch.from_numpy(self.grid.voxelize(*cells.numpy(), showers)).to(cells.energy)
        energy = images.sum(dim=(2, 3))
        shares = images / energy.clamp(min=self.grid.threshold)[:, :, None, None]
        return (energy / self.grid.threshold).log1p(), shares
