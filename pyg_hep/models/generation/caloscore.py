"""The paper's image model, CaloScore.

It works on voxels of 5 x 5 x 5 cells. A first stage draws the energy in each layer of voxels. A 3D
U-Net then draws each voxel's share of its layer.
"""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pyg_hep import diffusion
from pyg_hep.geometry import Calorimeter, Grid
from pyg_hep.models.generation.cells import Cells, Particles
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.first_stage import FirstStage
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.models.generation.voxel_unet import VoxelUNet
from pyg_hep.settings import Settings

__all__ = ["CaloScore", "CaloScoreConfig"]

_IMAGES_PER_CALL = 8  # more would fall out of the processor's cache

_Width = Annotated[int, Field(gt=0, multiple_of=4)]


class CaloScoreConfig(Settings):
    """The sizes of the U-Net and of the first stage."""

    widths: tuple[_Width, ...] = Field((32, 64, 96), min_length=1)
    blocks: PositiveInt = 2
    first_stage_width: PositiveInt = 128
    first_stage_layers: PositiveInt = 5


@register_design
class CaloScore(ShowerDesign):
    """Diffuses each voxel layer's energy, then each voxel's share of its layer."""

    name = "caloscore"
    Config = CaloScoreConfig
    search_space: ClassVar = {"blocks": [1, 2, 3]}
    default_training = "caloscore"
    calorimeter_types = (Grid,)
    uses_diffusion = True
    traceable = False

    def __init__(
        self, config: CaloScoreConfig, calorimeter: Calorimeter, condition_channels: int
    ) -> None:
        super().__init__(config, calorimeter, condition_channels)
        self.output_grid = calorimeter.voxels()
        layers = self.output_grid.shape[2]
        self.totals = FirstStage(
            layers, condition_channels, config.first_stage_width, config.first_stage_layers
        )
        self.scaler = LogitScaler(1, margin=1e-6)
        self.network = VoxelUNet(config.widths, config.blocks, condition_channels + layers)

    def condition_readers(self) -> list[tuple[nn.Module, int]]:
        """Each stage reads it beside the time."""
        return [self.totals.time.condition_reader(), self.network.time.condition_reader()]

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the ranges of the layers' energies and of the voxels' shares."""
        totals, shares = self._totals_and_shares(cells, len(particles.phi))
        self.totals.scaler.fit(totals)
        self.scaler.fit(shares.view(-1, 1))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """The mean squared error of the velocity, in each stage."""
        totals, shares = self._totals_and_shares(cells, len(condition))
        x = self.scaler(shares)
        t = torch.rand(len(condition), device=shares.device)
        x_t, velocity = diffusion.perturb(x, t, torch.randn_like(x))
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)
        predicted = self.network(x_t, t, context)
        return {
            "totals": self.totals.loss(totals, condition),
            "cells": diffusion.velocity_loss(predicted, velocity) / x.numel(),
        }

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw the layers' energies, and then the voxels."""
        totals = self.totals.sample(condition, sampling)
        context = torch.cat([condition, self.totals.scaler(totals)], dim=1)

        def velocity(x_t: Tensor, t: float) -> Tensor:
            parts = zip(x_t.split(_IMAGES_PER_CALL), context.split(_IMAGES_PER_CALL), strict=True)
            return torch.cat([self.network(x, x.new_full((len(x),), t), c) for x, c in parts])

        nx, ny, nz = self.output_grid.shape
        shares = self.scaler.inverse(sampling.denoise(velocity, (nz, nx, ny)))
        shares = shares / shares.sum(dim=(2, 3), keepdim=True).clamp(min=1e-12)
        layer_energy = self.grid.threshold * totals.expm1()
        images = shares * layer_energy[:, :, None, None]
        shower, z, x, y = (images >= self.grid.threshold).nonzero().unbind(1)
        return Cells(shower, torch.stack([x, y, z], dim=1), images[shower, z, x, y])

    def _totals_and_shares(self, cells: Cells, showers: int) -> tuple[Tensor, Tensor]:
        """The logarithm of each layer's energy, and each voxel's share of that energy."""
        images = torch.from_numpy(self.grid.voxelize(*cells.numpy(), showers)).to(cells.energy)
        layer_energy = images.sum(dim=(2, 3))
        shares = images / layer_energy.clamp(min=self.grid.threshold)[:, :, None, None]
        return (layer_energy / self.grid.threshold).log1p(), shares
