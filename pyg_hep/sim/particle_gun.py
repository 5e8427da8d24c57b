"""The particle that starts each shower of a simulated calorimeter."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, field_validator

from pyg_hep.settings import Settings

__all__ = ["PARTICLES", "Momenta", "ParticleGun", "rising"]

PARTICLES = {
    "pi+": 211,
    "pi-": -211,
    "e-": 11,
    "e+": -11,
    "gamma": 22,
    "mu-": 13,
    "mu+": -13,
    "proton": 2212,
    "neutron": 2112,
    "kaon+": 321,
    "kaon-": -321,
    "kaon0L": 130,
}


def rising(ends: tuple[float, float]) -> tuple[float, float]:
    """For a validator: a range."""
    if ends[0] > ends[1]:
        raise ValueError("expected the lower end of each range first")
    return ends


_Momentum = Annotated[float, Field(gt=0, le=10_000)]
Momenta = Annotated[tuple[_Momentum, _Momentum], AfterValidator(rising)]


class ParticleGun(Settings):
    """A calorimeter's settings add to these.

    Attributes:
        particle: One of `PARTICLES`.
        momentum: The range in GeV, drawn evenly in its logarithm.
    """

    particle: str
    momentum: Momenta

    @field_validator("particle")
    @classmethod
    def _check_particle(cls, particle: str) -> str:
        if particle not in PARTICLES:
            raise ValueError(f"the particle {particle} is none of {', '.join(PARTICLES)}")
        return particle

    @property
    def code(self) -> int:
        """The particle's PDG code."""
        return PARTICLES[self.particle]

    def draw_momenta(self, random: np.random.Generator, count: int) -> NDArray:
        """In GeV."""
        low, high = np.log(self.momentum)
        return np.exp(random.uniform(low, high, count))
