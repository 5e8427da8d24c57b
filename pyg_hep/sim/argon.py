"""Neutrino interactions under cosmic rays in a MicroBooNE-like wire chamber, as NuML tables.

As in MicroBooNE's overlays, the hits of cosmic rays and of noise have no true deposits.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from pyg_hep.io.formats.numl_writer import NumlWriter, Tables
from pyg_hep.schema import EVENT_CLASSES
from pyg_hep.sim import wire_readout
from pyg_hep.sim.interactions import Beam, Particle, cosmic_direction, event_class, interaction
from pyg_hep.sim.wire_readout import PLANES, SIZE, Steps, TrueParticle

if TYPE_CHECKING:
    from pyg_hep.sim.argon_transport import ArgonTransport

__all__ = ["ArgonSetup"]

_VERTEX_BOX = [-1100, -1000, -1800], [1100, 1000, 500]
_LEAST_HITS = 15  # of the neutrino, in two planes


class ArgonSetup(Beam):
    """The neutrino beam, and what lies over it.

    Attributes:
        energy: A range in GeV, drawn evenly in its logarithm. The default is a broad peak at
            1.1 GeV, from 0.5 to 5.
        cosmic_rays: The mean number of cosmic muons that pass near the interaction.
    """

    CHUNK: ClassVar[int] = 50

    cosmic_rays: float = Field(default=0.6, ge=0, le=10)

    def transport(self) -> ArgonTransport:
        """Start Geant4."""
        from pyg_hep.sim.argon_transport import ArgonTransport

        return ArgonTransport()

    def simulate(self, transport: ArgonTransport, random: Generator, count: int) -> tuple[Any, ...]:
        """The arguments of `NumlWriter.append` for `count` events that two planes see."""
        events: list[Tables] = []
        while len(events) < count:
            event = self._event(transport, random)
            events += [] if event is None else [event]
        return (events,)

    def writer(self, path: Path) -> NumlWriter:
        """A new file for the events."""
        return NumlWriter(path)

    def _usual_energy(self, random: Generator) -> float:
        return float(np.clip(random.lognormal(np.log(1100), 0.5), 500, 5000))

    def _event(self, transport: ArgonTransport, random: Generator) -> Tables | None:
        energy = self.draw_energy(random)
        state = interaction(random, energy)
        vertex = random.uniform(*_VERTEX_BOX)
        steps, particles = transport([(code, vertex, p) for code, p in state], random)
        if not len(steps.energy):
            return None
        for _ in range(random.poisson(self.cosmic_rays)):
            ray = transport([_cosmic_ray(random, vertex)], random)[0]
            ray.particle[:] = 0
            steps = Steps(*map(np.concatenate, zip(steps, ray, strict=True)))
        hits, deposits = _read_out(random, steps)
        own_planes = hits[np.unique(deposits[:, 0]).astype(int), 0].astype(int)
        if np.sort(np.bincount(own_planes, minlength=PLANES))[-2] < _LEAST_HITS:
            return None
        return {
            "event_table": _event_table(state, energy, vertex),
            "hit_table": _hit_table(hits),
            "edep_table": {
                "hit_id": deposits[:, 0].astype(np.int32),
                "g4_id": deposits[:, 1].astype(np.int32),
                "energy": deposits[:, 2].astype(np.float16).astype(np.float32),
            },
            "particle_table": _particle_table(particles, deposits[:, 1].astype(int)),
        }


def _cosmic_ray(random: Generator, near: NDArray) -> tuple[int, NDArray, NDArray]:
    down = cosmic_direction(random)
    through = (near + random.normal(0, 400, 3)).clip(1 - SIZE / 2, SIZE / 2 - 1)
    to_wall = ((through + np.sign(down) * SIZE / 2) / down).min()
    momentum = np.exp(random.uniform(np.log(300), np.log(20_000)))
    return int(random.choice([13, -13])), through - down * (to_wall - 0.5), down * momentum


def _read_out(random: Generator, steps: Steps) -> tuple[NDArray, NDArray]:
    """Sorted rows of (plane, wire, tick, integral, rms), and of (hit, particle, energy)."""
    arrivals = wire_readout.drift(steps)
    hits = np.zeros((0, 5))
    deposits = np.zeros((0, 3))
    for plane in range(PLANES):
        found, left = wire_readout.find_hits(random, plane, arrivals)
        left[:, 0] += len(hits)
        found = np.concatenate([found, wire_readout.noise_hits(random)])
        hits = np.concatenate([hits, np.column_stack([np.full(len(found), plane), found])])
        deposits = np.concatenate([deposits, left])
    order = np.lexsort(hits.T[2::-1])  # so that a hit's row does not give its origin away
    deposits[:, 0] = order.argsort()[deposits[:, 0].astype(int)]
    return hits[order], deposits[deposits[:, 0].argsort(kind="stable")]


def _rounded(values: Any, steps_per_unit: int) -> NDArray:
    """Digits that mean nothing would only fill the file."""
    return (np.round(np.asarray(values) * steps_per_unit) / steps_per_unit).astype(np.float32)


def _event_table(state: list[Particle], energy: float, vertex: NDArray) -> dict[str, NDArray]:
    charged_current = EVENT_CLASSES[event_class(state)] != "nc"
    lepton = state[0][0]
    wires, tick = wire_readout.wires_and_ticks(vertex)
    return {
        "is_cc": np.array([charged_current], np.int32),
        "nu_pdg": np.array([lepton + np.sign(lepton) if charged_current else 14], np.int32),
        "nu_energy": _rounded([energy / 1000], 4096),
        "nu_vtx_corr": _rounded([(vertex + SIZE * [0.5, 0, 0.5]) / 10], 256),
        "nu_vtx_wire_pos": np.round([wires]).astype(np.int32),
        "nu_vtx_wire_time": _rounded([tick], 8),
    }


def _hit_table(hits: NDArray) -> dict[str, NDArray]:
    plane, wire, tick, integral, rms = hits.T
    return {
        "hit_id": np.arange(len(hits), dtype=np.int32),
        "local_plane": plane.astype(np.int32),
        "local_wire": wire.astype(np.int32),
        "local_time": _rounded(tick, 4),
        "integral": _rounded(integral, 1),
        "rms": _rounded(rms, 4),
    }


def _particle_table(particles: dict[int, TrueParticle], seen: NDArray) -> dict[str, NDArray]:
    """The particles that were seen, and their ancestors."""
    kept: set[int] = set()
    for number in set(seen.tolist()):
        while number and number not in kept:
            kept.add(number)
            number = particles[number].parent
    rows = [particle for particle in particles.values() if particle.number in kept]
    return {
        "g4_id": np.array([row.number for row in rows], np.int32),
        "parent_id": np.array([row.parent for row in rows], np.int32),
        "type": np.array([row.code for row in rows], np.int32),
        "momentum": np.array([row.momentum / 1000 for row in rows], np.float32),
        "start_process": np.array([row.start_process for row in rows], "S32"),
        "end_process": np.array([row.end_process for row in rows], "S32"),
    }
