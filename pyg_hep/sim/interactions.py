"""Final states of neutrino interactions, from simple kinematics. Energies are in MeV.

This is no event generator: it has quasi-elastic, resonant and deep-inelastic shapes with Fermi
motion, tuned to resemble NOvA's hit counts and class shares.
"""

from typing import Annotated, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field, model_validator

from pyg_hep.schema import EVENT_CLASSES
from pyg_hep.settings import Settings

__all__ = ["Beam", "Particle", "cosmic_direction", "event_class", "interaction"]

_ELECTRON = 11
_NEUTRINO = 12
_MUON = 13
_PHOTON = 22
_NEUTRAL_PION = 111
_PION = 211
_NEUTRON = 2112
_PROTON = 2212
_MASS = {_ELECTRON: 0.511, _MUON: 105.66, _NEUTRINO: 0.0, _NEUTRAL_PION: 134.98, _PION: 139.57}
_NUCLEON = 939.0

Particle = tuple[int, NDArray]
"""A PDG code and a momentum."""
_Energy = Annotated[float, Field(ge=0.6, le=100)]


class Beam(Settings):
    """A range of neutrino energies in GeV, or else the detector's usual spectrum."""

    energy: tuple[_Energy, _Energy] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.energy is not None and self.energy[0] > self.energy[1]:
            raise ValueError("expected the lower end of the energy range first")
        return self

    def draw_energy(self, random: Generator) -> float:
        """One neutrino's energy, in MeV."""
        if self.energy is None:
            return self._usual_energy(random)
        return 1000 * np.exp(random.uniform(*np.log(self.energy)))

    def _usual_energy(self, random: Generator) -> float:
        raise NotImplementedError


def cosmic_direction(random: Generator) -> NDArray:
    """A unit vector that points down, along -y, with cosmic muons' spread of angles."""
    cos = random.random() ** (1 / 3)
    phi = random.uniform(0, 2 * np.pi)
    sin = np.sqrt(1 - cos**2)
    return np.array([sin * np.cos(phi), -cos, sin * np.sin(phi)])


def event_class(particles: list[Particle]) -> int:
    """The number in `EVENT_CLASSES` of what `interaction` gave. A charged lepton comes first."""
    name = {_ELECTRON: "cc_nue", _MUON: "cc_numu"}.get(abs(particles[0][0]), "nc")
    return EVENT_CLASSES.index(name)


def interaction(random: Generator, energy: float) -> list[Particle]:
    """What leaves the nucleus when a neutrino of this energy, travelling along z, interacts."""
    lepton = int(random.choice([_MUON, _ELECTRON, _NEUTRINO], p=[0.29, 0.35, 0.36]))
    anti = random.random() < 0.3
    hadron_mass, lepton_momentum = _scatter(random, energy, _MASS[lepton])
    fermi = 220 * random.random() ** (1 / 3) * _direction(random)
    recoil = np.array([0, 0, energy]) - lepton_momentum + fermi
    particles = _hadrons(random, recoil, hadron_mass, anti)
    for _ in range(random.poisson(0.9)):  # nucleons knocked out on the way through the nucleus
        direction = _direction(random) + np.array([0, 0, 0.7])
        momentum = (300 + random.exponential(260)) * direction / np.linalg.norm(direction)
        particles.append((_PROTON if random.random() < 0.7 else _NEUTRON, momentum))
    if lepton == _NEUTRINO:
        return particles
    return [(-lepton if anti else lepton, lepton_momentum), *particles]


def _scatter(random: Generator, energy: float, lepton_mass: float) -> tuple[float, NDArray]:
    """The hadrons' mass W and the lepton's momentum, drawn until kinematics allow them."""
    while True:
        kind = random.random() * (1 + energy / 3000)
        if kind < 0.4:
            w = _NUCLEON
            q2 = random.exponential(4.5e5)
        elif kind < 0.95:
            w = max(1090.0, 1232 + 58 * np.tan(random.uniform(-1.1, 1.4)))
            q2 = random.exponential(5e5)
        else:
            transfer = energy * random.uniform(0.1, 0.95)
            q2 = 2 * _NUCLEON * transfer * random.beta(1.1, 3.5)
            w = np.sqrt(_NUCLEON**2 + 2 * _NUCLEON * transfer - q2)
        outgoing = energy - (w**2 + q2 - _NUCLEON**2) / (2 * _NUCLEON)
        if outgoing > lepton_mass + 30:
            size = np.sqrt(outgoing**2 - lepton_mass**2)
            cos = (2 * energy * outgoing - q2 - lepton_mass**2) / (2 * energy * size)
            if abs(cos) < 1:
                phi = random.uniform(0, 2 * np.pi)
                sin = np.sqrt(1 - cos**2)
                return w, size * np.array([sin * np.cos(phi), sin * np.sin(phi), cos])


def _hadrons(random: Generator, momentum: NDArray, mass: float, anti: bool) -> list[Particle]:
    """Peel pions off a hadronic system until a nucleon is left."""
    room = int((mass - _NUCLEON - 2) // _MASS[_PION])
    pions = min(room, 1 + random.poisson(max(0.0, 1.9 * np.log(mass**2 / 1.7e6))))
    charges = [0.55, 0.12, 0.33] if anti else [0.55, 0.33, 0.12]
    particles: list[Particle] = []
    for left in range(pions - 1, -1, -1):
        code = int(random.choice([_NEUTRAL_PION, _PION, -_PION], p=charges))
        floor = _NUCLEON + left * _MASS[_PION]
        rest = floor + (mass - _MASS[_PION] - floor) * (random.beta(2 * left, 1.5) if left else 0)
        pion, momentum = _decay(random, momentum, mass, _MASS[abs(code)], rest)
        mass = rest
        if code == _NEUTRAL_PION:
            particles += [(_PHOTON, p) for p in _decay(random, pion, _MASS[code], 0, 0)]
        else:
            particles.append((code, pion))
    nucleon = _NEUTRON if random.random() < (0.55 if anti else 0.15) else _PROTON
    return [*particles, (nucleon, momentum)]


def _decay(
    random: Generator, momentum: NDArray, mass: float, first: float, second: float
) -> tuple[NDArray, NDArray]:
    """An isotropic two-body decay into the masses `first` and `second`."""
    squared = (mass**2 - (first + second) ** 2) * (mass**2 - (first - second) ** 2)
    at_rest = np.sqrt(max(squared, 0)) / (2 * mass) * _direction(random)
    return _boost(at_rest, first, momentum, mass), _boost(-at_rest, second, momentum, mass)


def _boost(momentum: NDArray, mass: float, frame: NDArray, frame_mass: float) -> NDArray:
    energy = np.sqrt(momentum @ momentum + mass**2)
    frame_energy = np.sqrt(frame @ frame + frame_mass**2)
    return momentum + frame * (frame @ momentum / (frame_energy + frame_mass) + energy) / frame_mass


def _direction(random: Generator) -> NDArray:
    vector = random.normal(size=3)
    return vector / np.linalg.norm(vector)
