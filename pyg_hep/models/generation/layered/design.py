"""The layered design as `ShowerGenerator` sees it: its settings, its losses and its showers."""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from pyg_hep import diffusion, ops
from pyg_hep.geometry import Calorimeter
from pyg_hep.models.generation.cells import Cells, Particles, axis_crossings
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.layered.coupling import COUPLING_CHANNELS, coupling_logits
from pyg_hep.models.generation.layered.layer_profile import LayerProfile, Profile
from pyg_hep.models.generation.layered.offset_diffusion import (
    AXIS_SHAPES,
    NOISY_OFFSET_CHANNELS,
    OffsetDiffusion,
)
from pyg_hep.models.generation.layered.points import (
    POINT_CHANNELS,
    TOTAL_CHANNELS,
    Points,
    excess_energy,
    scaled_energy,
)
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.score_net_config import ScoreNetConfig
from pyg_hep.nn import DeepSetsScoreNet, DiffusionHead

__all__ = ["Layered", "LayeredConfig"]

_AXIS_CHANNELS = 5  # the depth, and where the axis lies within its cell along x and y
_EARLIEST_TIME = 0.02  # the likelihood diverges at 0, and every cell is decided well before


class LayeredConfig(ScoreNetConfig):
    """The sizes of the two stages."""

    blocks: PositiveInt = 4
    heads: PositiveInt = 2
    expansion: PositiveInt = 2
    layer_width: PositiveInt = 128
    max_layer_hits: PositiveInt = 63
    energy_bins: PositiveInt = 128
    guidance: NonNegativeFloat = 1.0
    """Scales the coupling between cells when sampling, since mean-field rounds fall short."""


@register_design
class Layered(ShowerDesign):
    """Draws each layer's hits and energy, then diffuses where its cells lie and what they hold."""

    name = "layered"
    Config = LayeredConfig
    search_space: ClassVar = {"blocks": [2, 4, 6], "width": [32, 64, 128]}
    default_training = "fpcd"
    uses_diffusion = True

    mean_hits: Tensor

    def __init__(
        self, config: LayeredConfig, calorimeter: Calorimeter, condition_channels: int
    ) -> None:
        super().__init__(config, calorimeter, condition_channels)
        nx, ny, _ = self.grid.shape
        layer_channels = condition_channels + _AXIS_CHANNELS
        max_hits = min(config.max_layer_hits, nx * ny)
        self.profile = LayerProfile(
            layer_channels, config.layer_width, max_hits, config.energy_bins
        )
        self.offsets = OffsetDiffusion(max(nx, ny) - 1)
        self.network = DeepSetsScoreNet(
            NOISY_OFFSET_CHANNELS + 1 + layer_channels + POINT_CHANNELS,
            condition_channels + TOTAL_CHANNELS,
            config.width,
            config.blocks,
            config.heads,
            config.expansion,
            pos_dim=1,
        )
        self.output_widths = [1, COUPLING_CHANNELS, AXIS_SHAPES, 2 * self.offsets.count]
        self.head = DiffusionHead(config.width, sum(self.output_widths))
        self.register_buffer("mean_hits", torch.ones(()))

    @property
    def most_cells(self) -> int:
        """Every layer as full as the first stage can make it."""
        return self.profile.max_hits * self.grid.shape[2]

    def condition_readers(self) -> list[tuple[nn.Module, int]]:
        """It leads each layer's features, which follow a point's noisy offset and energy."""
        point_reader = self.network.embed[0], NOISY_OFFSET_CHANNELS + 1
        return [(self.profile.embed, 0), point_reader, self.network.time.condition_reader()]

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the first stage's scales, and the mean number of hits."""
        showers = len(particles.phi)
        self.profile.fit(Profile.of(cells, showers, self.grid), particles.momentum)
        self.mean_hits.fill_(len(cells.energy) / showers)

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """`totals` is the first stage's. `cells` is for the offsets and the energies, per hit."""
        profile = Profile.of(cells, len(condition), self.grid)
        axis, layer_features = self._axis(particles, condition)
        points = Points.of(profile, axis, layer_features, condition, self.grid, self.offsets)

        by_energy = cells.energy.argsort(descending=True)
        shower_layer = cells.shower * self.grid.shape[2] + cells.cell[:, 2]
        order = by_energy[shower_layer[by_energy].argsort(stable=True)]
        true_bin = self.offsets.bin_of(cells.cell[order, :2] - points.centre)
        energy = scaled_energy(cells.energy[order] / self.grid.threshold)
        x = torch.cat([self.offsets.value[true_bin], energy.unsqueeze(1)], dim=1)

        t = torch.empty_like(particles.phi).uniform_(_EARLIEST_TIME, 1)
        x_t, velocity = diffusion.perturb(x, t[points.shower], torch.randn_like(x))
        logits, energy_velocity = self._denoise(x_t, t, points)
        offset_loss = self.offsets.loss(logits, true_bin)
        energy_loss = diffusion.velocity_loss(energy_velocity, velocity[:, 2:])
        return {
            "totals": self.profile.loss(profile, layer_features, particles.momentum),
            "cells": (offset_loss + energy_loss) / (len(condition) * self.mean_hits),
        }

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw distinct cells over threshold, which the read-out will leave as they are."""
        nx, ny, layers = self.grid.shape
        axis, layer_features = self._axis(particles, condition)
        uniform = sampling.uniform(layers, 3)
        profile = self.profile.sample(layer_features, particles.momentum, uniform)
        points = Points.of(profile, axis, layer_features, condition, self.grid, self.offsets)

        def velocity(x_t: Tensor, t: Any) -> Tensor:
            times = t * x_t.new_ones(condition.size(0))
            logits, energy_velocity = self._denoise(x_t, times, points, self.config.guidance)
            offset_velocity = diffusion.velocity_towards(self.offsets.mean(logits), x_t[:, :2], t)
            return torch.cat([offset_velocity, energy_velocity], dim=1)

        x = sampling.denoise(velocity, (3,), points.shower)
        offset = self.offsets.offset(x[:, :2], sampling.uniform(2, shower=points.shower))
        across = ops.snap_to_free_cells(points.centre + offset, points.shower_layer, (nx, ny))
        cell = torch.cat([across, points.layer.unsqueeze(1)], dim=1)

        # The points share out the energy that the first stage drew for their layer.
        excess = excess_energy(x[:, 2])
        layer_sum = ops.segment_sum(excess, points.shower_layer, profile.hits.numel())
        share = excess / layer_sum[points.shower_layer]
        energy = self.grid.threshold * (1 + share * profile.excess.flatten()[points.shower_layer])
        return Cells(points.shower, cell, energy)

    def _denoise(
        self, x_t: Tensor, t: Tensor, points: Points, guidance: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Logits over each point's offsets, and the velocity of its energy."""
        noisy_offset = x_t[:, :2]
        noisy_energy = x_t[:, 2:]
        logits = points.prior + self.offsets.log_likelihood(noisy_offset, t[points.shower])
        offset_inputs = self.offsets.network_inputs(noisy_offset, logits)
        hidden = self.network(
            torch.cat([offset_inputs, noisy_energy, points.features], dim=1),
            t.clamp(min=_EARLIEST_TIME),
            points.context,
            points.shower,
            points.layer.unsqueeze(1),
            points.layout,
        )
        outputs = self.head(hidden).split(self.output_widths, dim=1)
        energy_velocity, coupling_weights, shape_weights, free_logits = outputs

        axis_logits = (shape_weights.unsqueeze(2) * points.axis_shapes).sum(dim=1)
        logits = logits + (free_logits + axis_logits).view_as(logits)
        near = self.offsets.near_probabilities(logits)
        layers = self.grid.shape[2]
        coupling = coupling_logits(near, coupling_weights, points.shower_layer, len(t), layers)
        return self.offsets.add_near(logits, guidance * coupling), energy_velocity

    def _axis(self, particles: Particles, condition: Tensor) -> tuple[Tensor, Tensor]:
        """For each shower and layer: where the particle's line crosses it, and its features."""
        layers = self.grid.shape[2]
        axis = axis_crossings(particles.slopes().to(condition.dtype), self.grid)
        layer = torch.arange(layers, device=condition.device).unsqueeze(1)
        depth = (4 * layer / layers - 2).expand(len(condition), -1, -1)
        particle = condition.unsqueeze(1).expand(-1, layers, -1)
        phase_in_cell = 2 * torch.pi * axis
        return axis, torch.cat([particle, depth, phase_in_cell.cos(), phase_in_cell.sin()], dim=2)
