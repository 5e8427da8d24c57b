"""The kinds of particle that a generator has learned, each with its own range."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from pyg_hep.errors import InputError
from pyg_hep.io.species import UNKNOWN, Particle, code_of, name_of, names_of
from pyg_hep.models.generation.cells import Particles
from pyg_hep.models.generation.particle_range import ParticleRange

__all__ = ["Species"]


class Species(nn.Module):
    """With several species, each has a channel of `condition`, and a range of its own.

    With one, or with none on record, it adds nothing to the network or to its file's tensors.

    Attributes:
        codes: The PDG codes, in rising order. Empty if the training files did not name them.
    """

    def __init__(self, particles: Iterable[Particle]) -> None:
        super().__init__()
        self.codes = tuple(sorted({code_of(particle) for particle in particles}))
        if UNKNOWN in self.codes:
            raise InputError("expected the name or the PDG code of a particle, but got unknown")
        self.ranges = nn.ModuleList(ParticleRange() for _ in self.channels)

    @property
    def channels(self) -> tuple[int, ...]:
        """The code that each of its channels in `condition` stands for."""
        return self.codes if len(self.codes) > 1 else ()

    def fit(self, particles: Particles, pdg: Tensor) -> None:
        """Measure the range of each species."""
        for code, own_range in self.own_ranges().items():
            is_own = pdg == code
            if not is_own.any():
                raise InputError(
                    f"the model is for {names_of(self.codes)}, but no shower is of {name_of(code)}"
                )
            own_range.fit(Particles(*(values[is_own] for values in particles)))

    def own_ranges(self) -> dict[int, ParticleRange]:
        """By code. A single species has none, since the range of all particles is its own."""
        return dict(zip(self.channels, self.ranges, strict=True))  # type: ignore[arg-type]

    def checked(self, pdg: Tensor) -> Tensor:
        """The species to draw for each code. Refuses one that the model has not learned.

        An unknown particle is taken to be the model's only one. A model that has none on record
        can refuse nothing, and its showers are of unknown particles.
        """
        if not self.codes:
            return torch.full_like(pdg, UNKNOWN)
        learned = names_of(self.codes)
        if (pdg == UNKNOWN).any() and self.channels:
            raise InputError(f"the model has learned {learned}; say which with --particle")
        pdg = pdg.where(pdg != UNKNOWN, self.codes[0])
        if unseen := set(pdg.unique().tolist()) - set(self.codes):
            raise InputError(
                f"the model has learned {learned}, but not {names_of(unseen)}; "
                f"give a --model that has"
            )
        return pdg

    def require_on_record(self, pdg: Tensor) -> None:
        """Refuse to promise a particle if the model does not know what it has learned."""
        if not self.codes and (pdg != UNKNOWN).any():
            raise InputError(
                "the model's training files did not name their particle; "
                "leave out --particle, or record it with ShowerGenerator.name_particle"
            )

    def forward(self, pdg: Tensor) -> Tensor:
        """1 in the channel of each shower's species, and 0 in the others, (showers, channels)."""
        return (pdg.unsqueeze(1) == pdg.new_tensor(self.channels)).float()
