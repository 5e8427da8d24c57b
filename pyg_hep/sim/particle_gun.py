"""The particle that starts each shower of a simulated calorimeter."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, field_validator

from pyg_hep.io.species import PDG_CODES, code_of, name_of
from pyg_hep.settings import Settings

__all__ = ["Momenta", "ParticleGun", "rising"]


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
        particle: One of `PDG_CODES`, or several, which are drawn equally often.
        momentum: The range in GeV, drawn evenly in its logarithm.
    """

    particle: tuple[str, ...] = Field(min_length=1)
    momentum: Momenta

    @field_validator("particle", mode="before")
    @classmethod
    def _name_particles(cls, given: Any) -> tuple[str, ...]:
        particles = given if isinstance(given, list | tuple) else [given]
        names = tuple(dict.fromkeys(name_of(code_of(particle)) for particle in particles))
        if others := set(names) - PDG_CODES.keys():
            raise ValueError(f"the particle {min(others)} is none of {', '.join(PDG_CODES)}")
        return names

    def draw_codes(self, random: np.random.Generator, count: int) -> NDArray:
        """The PDG code of each shower's particle."""
        return random.choice([PDG_CODES[name] for name in self.particle], count)

    def draw_momenta(self, random: np.random.Generator, count: int) -> NDArray:
        """In GeV."""
        low, high = np.log(self.momentum)
        return np.exp(random.uniform(low, high, count))
