"""Our point-cloud diffusion, conditioned on each layer's hits and energy."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyg_hep import diffusion, ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.config import LayeredConfig
from pyg_hep.models.generation.coupling import COUPLING_CHANNELS, coupling_logits
from pyg_hep.models.generation.lattice import NEAR, Lattice
from pyg_hep.models.generation.layer_profile import LayerProfile, Profile
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.showers import Cells, Particles, repeat_each
from pyg_hep.nn import DeepSetsScoreNet, DiffusionHead

__all__ = ["Layered"]

_LINE_CHANNELS = 5
_NEARBY_LAYERS = 5
_ROLE_CHANNELS = 2 * _NEARBY_LAYERS + 7
_EARLIEST_TIME = 0.02  # the likelihood diverges at 0, and every cell is decided well before


class _Slots(NamedTuple):
    """The points of a profile, by shower, layer and falling energy, and what is known of them."""

    shower: Tensor
    layer: Tensor
    row: Tensor
    """`shower * layers + layer`."""
    centre: Tensor
    """The cell that offsets count from, (N, 2): on the line, at the shower's mean depth."""
    features: Tensor
    prior: Tensor
    shapes: Tensor
    context: Tensor
    """A row a shower."""
    layout: ops.SetLayout


class Layered(nn.Module):
    """Draws each layer's hits and energy, then diffuses where its cells lie and what they hold.

    A point knows its layer and its rank by energy there. What diffuses is its offset from the
    shower's centre, along x and y, and its energy. In the end each point gets a cell of its own,
    and each layer its drawn energy, so the first stage's profile is kept exactly.
    """

    batch_showers = 64  # more would fall out of the processor's cache
    mean_hits: Tensor

    def __init__(self, config: LayeredConfig, grid: Grid, condition_channels: int) -> None:
        super().__init__()
        self.output_grid = self.grid = grid
        self.guidance = config.guidance
        place_channels = condition_channels + _LINE_CHANNELS
        self.profile = LayerProfile(config, grid, place_channels)
        self.lattice = Lattice(max(grid.shape[:2]) - 1)
        self.network = DeepSetsScoreNet(
            1 + Lattice.HINT_CHANNELS + place_channels + 2 + _ROLE_CHANNELS,
            condition_channels + 2,
            config.width,
            config.blocks,
            config.heads,
            config.expansion,
            pos_dim=1,
        )
        self.outputs = [1, COUPLING_CHANNELS, Lattice.SHAPES, self.lattice.channels]
        self.head = DiffusionHead(config.width, sum(self.outputs))
        self.register_buffer("mean_hits", torch.ones(()))

    @property
    def most_cells(self) -> int:
        """No shower has more."""
        return self.profile.max_hits * self.grid.shape[2]

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the scales."""
        self.profile.fit(Profile.of(cells, len(particles.phi), self.grid), particles.momentum)
        self.mean_hits.fill_(len(cells.energy) / len(particles.phi))

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """The loss of each stage, of order one."""
        profile = Profile.of(cells, len(condition), self.grid)
        line, place = self._line(particles, condition)
        slots = self._slots(profile, line, place, condition)
        order = cells.energy.argsort(descending=True)
        layer = cells.shower * self.grid.shape[2] + cells.cell[:, 2]
        order = order[layer[order].argsort(stable=True)]
        site = self.lattice.site(cells.cell[order, :2] - slots.centre)
        strength = _strength(cells.energy[order] / self.grid.threshold)
        x = torch.cat([self.lattice.place[site], strength.unsqueeze(1)], dim=1)

        t = torch.empty_like(particles.phi).uniform_(_EARLIEST_TIME, 1)
        x_t, velocity = diffusion.perturb(x, t[slots.shower], torch.randn_like(x))
        logits, predicted = self._denoise(x_t, t, slots)
        total = self.lattice.loss(logits, site) + diffusion.velocity_loss(
            predicted, velocity[:, 2:]
        )
        return {
            "totals": self.profile.loss(profile, place, particles.momentum),
            "cells": total / (len(condition) * self.mean_hits),
        }

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Cells that the read-out will leave as they are."""
        nx, ny, layers = self.grid.shape
        line, place = self._line(particles, condition)
        profile = self.profile.sample(place, particles.momentum, sampling.uniform(layers, 3))
        slots = self._slots(profile, line, place, condition)

        def velocity(x_t: Tensor, t: Any) -> Tensor:
            times = t * x_t.new_ones(condition.size(0))
            logits, strength = self._denoise(x_t, times, slots, self.guidance)
            offset = diffusion.velocity_towards(self.lattice.mean(logits), x_t[:, :2], t)
            return torch.cat([offset, strength], dim=1)

        x = sampling.denoise(velocity, (3,), slots.shower)
        offset = self.lattice.offset(x[:, :2], sampling.uniform_rows(slots.shower, 2))
        cell = ops.snap_to_free_cells(slots.centre + offset, slots.row, (nx, ny))
        excess = _excess(x[:, 2])
        excess = excess / ops.segment_sum(excess, slots.row, profile.hits.numel())[slots.row]
        energy = self.grid.threshold * (1 + excess * profile.excess.flatten()[slots.row])
        return Cells(slots.shower, torch.cat([cell, slots.layer.unsqueeze(1)], dim=1), energy)

    def _denoise(
        self, x_t: Tensor, t: Tensor, slots: _Slots, guidance: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Logits over each point's offsets, and the velocity of its energy."""
        logits = slots.prior + self.lattice.evidence(x_t[:, :2], t[slots.shower])
        hints = self.lattice.hints(x_t[:, :2], logits)
        inputs = torch.cat([hints, x_t[:, 2:], slots.features], dim=1)
        depth, trained_t = slots.layer.unsqueeze(1), t.clamp(min=_EARLIEST_TIME)
        out = self.head(
            self.network(inputs, trained_t, slots.context, slots.shower, depth, slots.layout)
        )
        strength, pull, follow, free = out.split(self.outputs, dim=1)
        logits = logits + (free + (follow.unsqueeze(2) * slots.shapes).sum(dim=1)).view_as(logits)
        own = self.lattice.near_probabilities(logits)
        coupled = coupling_logits(own, pull, slots.row, len(t), self.grid.shape[2])
        return self.lattice.adjusted(logits, guidance * coupled), strength

    def _line(self, particles: Particles, condition: Tensor) -> tuple[Tensor, Tensor]:
        """For each shower and layer: where the line crosses it, in cells, and features of that."""
        origin, pitch = (condition.new_tensor(v) for v in (self.grid.origin, self.grid.pitch))
        layers = self.grid.shape[2]
        layer = torch.arange(layers, device=condition.device).unsqueeze(1)
        mm = particles.slopes().unsqueeze(1) * (origin[2] + pitch[2] * layer)
        line = (mm - origin[:2]) / pitch[:2]
        depth = (4 * layer / layers - 2).expand(len(condition), -1, -1)
        particle, phase = condition.unsqueeze(1).expand(-1, layers, -1), 2 * torch.pi * line
        return line, torch.cat([particle, depth, phase.cos(), phase.sin()], dim=2)

    def _slots(self, profile: Profile, line: Tensor, place: Tensor, condition: Tensor) -> _Slots:
        layers, last = self.grid.shape[2], line.new_tensor(self.grid.shape[:2]) - 1
        row = repeat_each(profile.hits.flatten())
        shower, whole = row // layers, Profile(*(column.sum(dim=1) for column in profile))
        mean = (profile.hits.unsqueeze(2) * line).sum(dim=1) / whole.hits.clamp(min=1).unsqueeze(1)
        centre = mean.round().clamp(min=0).minimum(last)[shower]
        line = line.flatten(0, 1)[row] - centre
        features = [place.flatten(0, 1)[row], line.clamp(-NEAR, NEAR), _roles(profile, row)]
        totals = torch.stack([whole.hits.log1p() - 4, whole.level / 2 - 4], dim=1)
        return _Slots(
            shower,
            row % layers,
            row,
            centre.long(),
            torch.cat(features, dim=1),
            self.lattice.prior(line, -centre, last - centre),
            self.lattice.shapes(line),
            torch.cat([condition, totals], dim=1),
            ops.SetLayout.from_batch(shower),
        )


def _roles(profile: Profile, row: Tensor) -> Tensor:
    """Each point's rank in its layer, the layers near it, and how much of the shower is past."""
    hits = profile.hits.flatten()
    rank = torch.arange(row.size(0), device=row.device) - (hits.cumsum(0) - hits)[row]
    own = [
        rank.log1p() - 1,
        2.0 * (rank == 0),
        2.0 * (rank == 1),
        3 * (rank + 0.5) / hits[row] - 1.5,
        _strength(1 + profile.excess.flatten()[row] / hits[row]),
    ]
    energy = profile.hits + profile.excess
    spent = energy.cumsum(dim=1) / energy.sum(dim=1, keepdim=True).clamp(min=1)
    so_far = torch.stack([3 * spent - 1.5, profile.hits.cumsum(dim=1).log1p() / 2 - 1.5], dim=2)
    nearby = [
        functional.pad(column, (_NEARBY_LAYERS // 2,) * 2).unfold(1, _NEARBY_LAYERS, 1) - 1
        for column in (profile.hits.log1p(), profile.level / 3)
    ]
    shared = torch.cat([so_far, *nearby], dim=2).flatten(0, 1)[row]
    return torch.cat([shared, torch.stack(own, dim=1)], dim=1)


def _strength(thresholds: Tensor) -> Tensor:
    """An energy, in thresholds, as a number with no sharp edge at the threshold."""
    return 2 * thresholds.log().clamp(min=0).sqrt() - 2.5


def _excess(strength: Tensor) -> Tensor:
    """The reverse, less the threshold, and never zero."""
    return ((strength + 2.5) / 2).square().clamp(1e-6, 30.0).expm1()
