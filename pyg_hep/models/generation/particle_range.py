"""The particles that a generator was trained on, and which others it accepts."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep.errors import InputError
from pyg_hep.models.generation.cells import Particles

__all__ = ["Acceptance", "ParticleRange"]

_QUANTILES = 2048
_TOLERANCE = 0.01


class _Interval(NamedTuple):
    """The momenta, or the polar angles, of training."""

    low: float
    high: float
    unit: str

    def covers(self, values: Tensor) -> Tensor:
        lowest = self.low - _TOLERANCE * abs(self.low)
        highest = self.high + _TOLERANCE * abs(self.high)
        return (values >= lowest) & (values <= highest)

    def refusal(self, value: Tensor) -> str:
        return (
            f"{float(value):g} {self.unit} is outside what the model was trained on: "
            f"{self.low:.4g} to {self.high:.4g} {self.unit}"
        )


class _EmptySector(NamedTuple):
    """A range of phi, in degrees, in which training had no particle."""

    start: float
    width: float
    tolerance: float
    """How far into the sector a phi may lie."""

    def excludes(self, phi: Tensor) -> Tensor:
        past_start = (phi - self.start) % 360
        return (past_start > self.tolerance) & (past_start < self.width - self.tolerance)


class _Azimuths(NamedTuple):
    """The phi of training: a full turn, less some sectors."""

    empty_sectors: list[_EmptySector]

    def covers(self, phi: Tensor) -> Tensor:
        covered = phi.abs() < math.inf
        for sector in self.empty_sectors:
            covered = covered & ~sector.excludes(phi)
        return covered

    def refusal(self, phi: Tensor) -> str:
        for sector in self.empty_sectors:
            if sector.excludes(phi):
                low = (sector.start + 180) % 360 - 180
                high = (sector.start + sector.width + 180) % 360 - 180
                return (
                    f"{float(phi):g} degrees is outside training, "
                    f"which has no phi from {low:.4g} up to {high:.4g}"
                )
        return f"{float(phi):g} degrees is not a finite number"


class Acceptance(NamedTuple):
    """The particles that are within 1% of training. Its bounds are plain numbers."""

    momentum: _Interval
    theta: _Interval
    phi: _Azimuths

    def covers(self, particles: Particles) -> Tensor:
        """Whether each particle is accepted."""
        return (
            self.momentum.covers(particles.momentum)
            & self.theta.covers(particles.theta)
            & self.phi.covers(particles.phi)
        )

    def require(self, name: str, values: Tensor) -> None:
        """Refuse the first value of `momentum`, `theta` or `phi` that is not accepted."""
        accepted = getattr(self, name)
        refused = values[~accepted.covers(values)]
        if len(refused):
            raise InputError(f"a {name} of {accepted.refusal(refused[0])}")


class ParticleRange(nn.Module):
    """Quantiles of the training particles, which scale new ones and supply missing angles."""

    CHANNELS = 4
    quantiles: Tensor
    """One row each for momentum, theta and phi, in rising order."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("quantiles", torch.ones(len(Particles._fields), _QUANTILES))

    def fit(self, particles: Particles) -> None:
        """Keep evenly spaced order statistics, both extremes among them."""
        ranks = torch.linspace(0, len(particles.phi) - 1, _QUANTILES, dtype=torch.float64).round()
        self.quantiles.copy_(torch.stack(particles).sort().values[:, ranks.long()])

    def limits(self) -> dict[str, tuple[float, float]]:
        """The least and greatest momentum, theta and phi."""
        ends = self.quantiles[:, [0, -1]].tolist()
        return {name: tuple(end) for name, end in zip(Particles._fields, ends, strict=True)}

    def acceptance(self) -> Acceptance:
        """The particles that the model may be asked for."""
        limits = self.limits()
        return Acceptance(
            momentum=_Interval(*limits["momentum"], unit="GeV"),
            theta=_Interval(*limits["theta"], unit="degrees"),
            phi=_Azimuths(_empty_sectors(Particles(*self.quantiles).phi)),
        )

    def draw(self, name: str, uniform: Tensor) -> Tensor:
        """Values of `momentum`, `theta` or `phi` as in training, from numbers in [0, 1)."""
        rank = (uniform * _QUANTILES).long().clamp(max=_QUANTILES - 1)
        return self.quantiles[Particles._fields.index(name), rank]

    def forward(self, particles: Particles) -> Tensor:
        """How `condition` starts: standardised log momentum and theta, cos phi and sin phi."""
        trained = torch.stack([self.quantiles[0].log(), self.quantiles[1]], dim=1)
        given = torch.stack([particles.momentum.log(), particles.theta], dim=1)
        standardised = (given - trained.mean(dim=0)) / trained.std(dim=0).clamp(min=0.05)
        phi = particles.phi.deg2rad().unsqueeze(1)
        return torch.cat([standardised, phi.cos(), phi.sin()], dim=1)


def _empty_sectors(trained_phi: Tensor) -> list[_EmptySector]:
    """The gaps between training angles that are too wide to have been left by chance."""
    starts = (trained_phi % 360).unique()
    widths = starts.diff(append=starts[:1] + 360)
    mean_width = (360 - float(widths.max())) / len(starts)
    # The widest of n random gaps exceeds log(n) + 7 times their mean once in a thousand samples.
    widest_by_chance = mean_width * (math.log(len(starts)) + 7)
    tolerance = max(_TOLERANCE * 360, widest_by_chance / 2)
    wide = widths > 2 * tolerance
    sectors = zip(starts[wide].tolist(), widths[wide].tolist(), strict=True)
    return [_EmptySector(start, width, tolerance) for start, width in sectors]
