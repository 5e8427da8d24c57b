"""A MicroBooNE-like wire chamber: from Geant4's steps to the hits of three planes.

Lengths are in mm and energies in MeV. The charge per MeV, and its roughness from wire to wire, were
matched to real events. There is no field response or space charge, and the hit finder is a sketch.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

__all__ = [
    "PLANES",
    "SIZE",
    "Steps",
    "TrueParticle",
    "drift",
    "find_hits",
    "noise_hits",
    "wires_and_ticks",
]

PLANES = 3
SIZE = np.array([2560.0, 2330.0, 4000.0])
"""Along the drift, upwards and along the beam. The centre is the origin."""

_COLLECTION = 2
_PITCH = 3.0
_TICK_MM = 0.549
_TICK_NS = 500.0
_FIRST_TICK = 800.0
_TICKS = 6400
_ACROSS_WIRES = np.array([[-0.866, 0.5], [0.866, 0.5], [0.0, 1.0]])  # in y and z, for each plane
_FIRST_WIRE = np.array([338, 332, 0])
_WIRES = 1400
_ADC_PER_MEV = 175.0
_POINT_SPACING = 0.15
_PULSE_GAP, _PULSE_WIDTH, _LONGEST_HIT = 9.0, (3.0, 4.0), (18.0, 55.0)  # in ticks
_NOISE_HITS = 20
_NOISE_STREAKS = 0.6
_DEAD_SHARE = 0.05
_DEAD_BLOCK = 16


class TrueParticle(NamedTuple):
    """A row of NuML's table of particles. A primary has the parent 0."""

    number: int
    parent: int
    code: int
    momentum: float
    start_process: str
    end_process: str


class Steps(NamedTuple):
    """Geant4's steps. Those of cosmic rays have the particle 0."""

    start: NDArray
    end: NDArray
    energy: NDArray
    particle: NDArray
    time: NDArray


class Arrivals(NamedTuple):
    """Small pieces of the steps, as they reach the wires."""

    wires: NDArray
    tick: NDArray
    charge: NDArray
    energy: NDArray
    particle: NDArray


def wires_and_ticks(points: NDArray) -> tuple[NDArray, NDArray]:
    """The wire (..., planes) and the tick (...) at which points (..., 3) are seen."""
    from_front = points[..., 1:] + np.array([0, SIZE[2] / 2])
    wires = from_front @ _ACROSS_WIRES.T / _PITCH + _FIRST_WIRE
    return wires, _FIRST_TICK + (points[..., 0] + SIZE[0] / 2) / _TICK_MM


def drift(steps: Steps) -> Arrivals:
    """Cut the steps into points, and give each the charge that escapes recombination."""
    path = steps.end - steps.start
    length = np.linalg.norm(path, axis=1)
    count = np.ceil(length / _POINT_SPACING).clip(1).astype(int)
    step = np.repeat(np.arange(len(count)), count)
    share = (np.arange(len(step)) - (count.cumsum() - count)[step] + 0.5) / count[step]
    wires, tick = wires_and_ticks(steps.start[step] + share[:, None] * path[step])
    density = 5.59 * (steps.energy / length.clip(0.3)).clip(0.2)  # modified box model, 273 V/cm
    escapes = np.log(0.93 + density) / density
    energy = (steps.energy / count)[step]
    charge = _ADC_PER_MEV * energy * escapes[step]
    return Arrivals(wires, tick + steps.time[step] / _TICK_NS, charge, energy, steps.particle[step])


def find_hits(random: Generator, plane: int, arrivals: Arrivals) -> tuple[NDArray, NDArray]:
    """Hits as rows of (wire, tick, integral, rms), and deposits as (hit, particle, energy).

    The gain, the pulses' width, the longest hit and the dead wires are drawn for each call.
    """
    # Diffusion is a fixed pattern: random shifts of so few points would make the charge too rough.
    wire = np.round(arrivals.wires[:, plane] + np.resize([-0.2, 0.0, 0.2], len(arrivals.tick)))
    order = np.lexsort((arrivals.tick, wire))
    wire = wire[order]
    tick, charge, energy, particle = (column[order] for column in arrivals[1:])
    begins_hit, pulse_length = _cut_pulses(wire, tick, random.uniform(*_LONGEST_HIT))
    hit = begins_hit.cumsum() - 1
    wire = wire[begins_hit]
    count = len(pulse_length)

    integral = np.bincount(hit, charge) + 1e-9
    peak = np.bincount(hit, charge * tick) / integral
    variance = np.bincount(hit, charge * (tick - peak[hit]) ** 2) / integral
    rms = np.sqrt(variance + random.uniform(*_PULSE_WIDTH) ** 2) * random.normal(1, 0.08, count)
    peak += random.normal(0, 0.4, count)
    roughness = random.uniform(0, 0.05 if plane == _COLLECTION else 0.2)
    integral *= random.normal(1, 0.08) * random.normal(1, roughness, count)
    integral += random.normal(0, 4, count)

    dead = random.random(_WIRES // _DEAD_BLOCK + 1) < _DEAD_SHARE
    seen = ~dead[wire.astype(int).clip(0, _WIRES) // _DEAD_BLOCK] & (peak < _TICKS)
    if plane != _COLLECTION:  # induction planes lose some charge, and some hits, of long pulses
        integral *= 1 - random.uniform(0, 0.35) * (pulse_length / 40).clip(max=1)
        seen &= (pulse_length < 60) | (random.random(count) < 0.6)
    seen &= integral > 6 * rms

    known = (particle > 0) & seen[hit] & (energy > 0)
    row = (seen.cumsum() - 1)[hit]
    pairs, pair = np.unique((row << 32 | particle)[known], return_inverse=True)
    deposits = np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF, np.bincount(pair, energy[known])])
    return np.column_stack([wire, peak, integral, rms])[seen], deposits


def _cut_pulses(wire: NDArray, tick: NDArray, longest_hit: float) -> tuple[NDArray, NDArray]:
    """Which points begin a hit, and the length of each hit's pulse. A long one gets several."""
    begins = np.r_[True, (np.diff(wire) != 0) | (np.diff(tick) > _PULSE_GAP)]
    pulse = begins.cumsum() - 1
    start = tick[begins]
    length = tick[np.r_[begins[1:], True]] - start + 1e-3
    pieces = np.round(length / longest_hit).clip(1)
    piece = ((tick - start[pulse]) / length[pulse] * pieces[pulse]).astype(int)
    begins |= np.r_[True, np.diff(piece) != 0]
    return begins, length[pulse[begins]]


def noise_hits(random: Generator) -> NDArray:
    """Rows like those of `find_hits`: single hits, and streaks on one wire or at one time."""
    count = random.poisson(_NOISE_HITS)
    groups = [
        np.column_stack([random.integers(0, _WIRES, count), random.uniform(0, _TICKS, count)])
    ]
    for _ in range(random.poisson(_NOISE_STREAKS)):
        stride = [1, 0] if random.random() < 0.5 else [0, 15]
        streak = np.arange(random.integers(3, 60))[:, None] * stride
        streak = streak[random.random(len(streak)) < random.uniform(0.6, 1.2)]
        jitter = np.array([0, random.uniform(1, 8)]) * random.normal(size=streak.shape)
        start = np.array([random.integers(0, _WIRES - 60), random.uniform(0, 5500)])
        groups.append(start + streak + jitter)
    integral = [20 + random.exponential(random.uniform(10, 90), len(group)) for group in groups]
    places = np.concatenate(groups)
    rms = random.lognormal(1.3, 0.2, len(places))
    return np.column_stack([places, np.concatenate(integral), rms])
