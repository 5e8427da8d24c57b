"""The particles that a generator was trained on."""

import math

import torch
from torch import Tensor, nn

from pyg_hep.errors import InputError
from pyg_hep.models.generation.showers import Particles

__all__ = ["ParticleRange"]

_QUANTILES = 2048
_TOLERANCE = 0.01


class ParticleRange(nn.Module):
    """Quantiles of the training particles: to scale new ones, refuse them, and draw angles."""

    CHANNELS = 4
    quantiles: Tensor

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

    def draw(self, name: str, uniform: Tensor) -> Tensor:
        """Values of `momentum`, `theta` or `phi` as in training, from numbers in [0, 1)."""
        rank = (uniform * _QUANTILES).long().clamp(max=_QUANTILES - 1)
        return self.quantiles[Particles._fields.index(name), rank]

    def covers(self, name: str, values: Tensor) -> Tensor:
        """Whether each momentum or theta is within 1% of training."""
        known = self.quantiles[Particles._fields.index(name)]
        low, high = known[0] - _TOLERANCE * known[0].abs(), known[-1] * (1 + _TOLERANCE)
        return (values >= low) & (values <= high)

    def require_within(self, name: str, values: Tensor) -> None:
        """Refuse values more than 1% outside training."""
        (low, high), inside = self.limits()[name], self.covers(name, values)
        unit = "GeV" if name == "momentum" else "degrees"
        cause = f"is outside what the model was trained on: {low:.4g} to {high:.4g} {unit}"
        if name == "phi":
            inside, cause = self._covers_phi(values)
        if not bool(inside.all()):
            raise InputError(f"a {name} of {float(values[~inside][0]):g} {unit} {cause}")

    def phi_reach(self) -> float:
        """How far a phi may be from one of training: 1% of a turn, or a gap left by chance."""
        known = (self.quantiles[2] % 360).unique()
        spacing = (360 - float(known.diff(append=known[:1] + 360).max())) / len(known)
        return max(_TOLERANCE * 360, spacing * (math.log(len(known)) + 7) / 2)

    def _covers_phi(self, phi: Tensor) -> tuple[Tensor, str]:
        known = (self.quantiles[2] % 360).unique()
        count, known = len(known), torch.cat([known[-1:] - 360, known, known[:1] + 360])
        above = torch.searchsorted(known, phi % 360).clamp(1, count + 1)
        miss = torch.minimum(known[above] - phi % 360, phi % 360 - known[above - 1])
        gap = int(above[(inside := miss <= self.phi_reach()).int().argmin()])
        low, high = ((known[gap - 1 : gap + 1] + 180) % 360 - 180).tolist()
        return inside, f"is outside training, which has no phi from {low:.4g} up to {high:.4g}"

    def forward(self, particles: Particles) -> Tensor:
        """Each particle as `CHANNELS` numbers of order one."""
        known = torch.stack([self.quantiles[0].log(), self.quantiles[1]], dim=1)
        given = torch.stack([particles.momentum.log(), particles.theta], dim=1)
        scaled = (given - known.mean(dim=0)) / known.std(dim=0).clamp(min=0.05)
        phi = particles.phi.deg2rad().unsqueeze(1)
        return torch.cat([scaled, phi.cos(), phi.sin()], dim=1)
