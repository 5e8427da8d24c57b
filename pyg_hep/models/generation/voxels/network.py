"""From what a voxel sees to the chance that it is lit, and the distribution of its energy.

Most voxels are dark. So a narrow network screens them all, and overstates each one's chance. Only a
voxel whose random number is under that chance goes on to the wide network.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep.models.generation.voxels.mixture import Mixture
from pyg_hep.models.generation.voxels.rings import Rings
from pyg_hep.models.generation.voxels.wavefront import Wavefront
from pyg_hep.nn.block import perceptron

__all__ = ["FirstLayer", "VoxelNetwork"]

# Added to each variance before whitening, so that an input that barely varies is not blown up.
_VARIANCE_FLOOR = 0.1
# A band holds about a tenth of the energy.
_SHARE_SCALE = 10.0
# How far one voxel's energy may exceed the highest in the training sample.
_ENERGY_HEADROOM = 1.3


class FirstLayer(NamedTuple):
    """The parts of a first hidden layer that no shower changes."""

    place: Tensor
    """(voxels, channels)."""
    weights: Tensor
    """Of the levels that a voxel sees, (slots, channels)."""


class VoxelNetwork(nn.Module):
    """The first layer of either network adds up a voxel's place, its step's context, and the levels
    that it sees.

    Args:
        rings: The voxels.
        front: Their steps and pools.
        condition_channels: The numbers that describe a particle.
        width: Of the wide network.
        screen_width: Of the narrow one.
        components: The Gaussians of a voxel's level.
    """

    places: Tensor
    max_level: Tensor
    """A lit voxel's *level* is the logarithm of its energy."""
    mean_seen: Tensor
    whitening: Tensor
    """The levels that a voxel sees are strongly correlated, which would slow training down."""

    def __init__(
        self,
        rings: Rings,
        front: Wavefront,
        condition_channels: int,
        width: int,
        screen_width: int,
        components: int,
    ) -> None:
        super().__init__()
        slots = len(front.seen)
        places = _describe_places(rings, front)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("max_level", torch.ones(()))
        self.register_buffer("mean_seen", torch.zeros(slots))
        self.register_buffer("whitening", torch.eye(slots))

        bands = int(front.band.max()) + 1
        self.widths = (screen_width, width)
        both = screen_width + width
        self.place = perceptron(places.size(1), width // 2, both, nn.ReLU)
        self.seen = nn.Linear(slots, both, bias=False)
        self.drift = nn.Linear(2, width, bias=False)

        self.step = nn.Embedding(len(front.step_sizes), width)
        self.particle = perceptron(condition_channels + bands, width, width, nn.ReLU)
        self.planned = nn.Linear(bands, width, bias=False)
        self.overview = nn.Linear(len(front.overview), width, bias=False)
        self.context = perceptron(width, width, both, nn.ReLU)

        self.screen_output = nn.Linear(screen_width, 1)
        self.hidden = nn.Linear(width, width)
        self.output = nn.Linear(width, 1 + 3 * components)
        nn.init.normal_(self.step.weight, std=0.1)

    @torch.no_grad()
    def fit(self, seen: Tensor, levels: Tensor) -> None:
        """Measure what voxels see (slots, N), and spread the Gaussians over lit voxels' levels."""
        self.max_level.copy_(levels.max() + math.log(_ENERGY_HEADROOM))
        self.mean_seen.copy_(seen.mean(dim=1))
        variance, axes = torch.linalg.eigh(seen.double().cov(correction=0))
        self.whitening.copy_(axes * (variance + _VARIANCE_FLOOR).rsqrt() @ axes.T)

        _, means, _ = self.output.bias[1:].chunk(3)
        ranks = (torch.arange(len(means)) + 0.5) / len(means) * len(levels)
        means.copy_(levels.sort().values[ranks.long()])

    def first_layer(self) -> FirstLayer:
        """The screen's channels come first, and then those of the wide network."""
        weights = self.whitening @ self.seen.weight.T
        return FirstLayer(self.place(self.places) - self.mean_seen @ weights, weights)

    def steps_and_particles(self, condition: Tensor, planned: Tensor) -> Tensor:
        """The part of the contexts that is known before any voxel, (steps, showers, width)."""
        planned = _SHARE_SCALE * planned
        particle = self.particle(torch.cat([condition, planned], dim=1)) + self.planned(planned)
        return self.step.weight.unsqueeze(1) + particle

    def overview_weights(self) -> Tensor:
        """What the share of each band adds to a context, (bands, width)."""
        return _SHARE_SCALE * self.overview.weight.T

    def contexts(self, steps_and_particles: Tensor, shares: Tensor) -> Tensor:
        """What the voxels of a step have in common, for the screen and for the wide network.

        `shares` is the part of the shower's energy that each band of the overview holds so far.
        """
        summary = steps_and_particles + shares @ self.overview_weights()
        return self.context(summary.relu())

    def screen(self, first_layer: Tensor) -> Tensor:
        """From (channels, N) to the log odds that each voxel goes on to `predict`, (1, N)."""
        return _in_columns(self.screen_output, first_layer.relu_())

    def predict(self, first_layer: Tensor) -> tuple[Tensor, Mixture]:
        """From (N, channels) to the log odds that each voxel is lit (1, N), and its level if so."""
        outputs = _in_columns(self.output, self.hidden(first_layer.relu_()).relu_().T)
        components = outputs.size(0) // 3
        lit_logit, *mixture = outputs.split([1, components, components, components])
        return lit_logit, Mixture(*mixture)


def _in_columns(linear: nn.Linear, columns: Tensor) -> Tensor:
    """A few long rows are much faster to work on than many short ones."""
    return torch.addmm(linear.bias.unsqueeze(1), linear.weight, columns).float()


def _describe_places(rings: Rings, front: Wavefront) -> Tensor:
    """A row for each voxel: where it is, and how much of each pool that it sees is known."""
    layer = torch.from_numpy(rings.layer).unsqueeze(1)
    ring = torch.from_numpy(rings.ring).unsqueeze(1)
    angle = 2 * torch.pi * torch.from_numpy(rings.turn).unsqueeze(1)
    harmonics = torch.arange(1, 3)
    waves = torch.arange(1, 9)
    columns = [
        front.known.T.log1p(),
        (torch.pi * waves * (layer + 0.5) / (layer.max() + 1)).cos(),
        (torch.pi * waves * (ring + 0.5) / (ring.max() + 1)).cos(),
        layer == torch.arange(4),
        ring == torch.arange(4),
        (harmonics * angle).cos(),
        (harmonics * angle).sin(),
    ]
    places = torch.cat([column.float() for column in columns], dim=1)
    return places - places.mean(dim=0)
