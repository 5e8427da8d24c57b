"""Neutrino interactions in a NOvA-like detector, cut to NOvA's pixel maps."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pyg_hep.io.formats.nova_sparse import NovaSparseWriter
from pyg_hep.sim.interactions import Beam, cosmic_direction, event_class, interaction
from pyg_hep.sim.nova_overlay import Activity, overlay, placed

if TYPE_CHECKING:
    from pyg_hep.sim.transport import Transport

__all__ = ["NovaSetup"]

_PLANES = 280
_CELLS = 320
_PLANE_DEPTH = 66.4
_CELL_WIDTH = 39.7
_MAP_PLANES = 100
_MAP_CELLS = 80
_FULL_SCALE_MEV = 278.0
_NOISE_HITS = 4.0
_VERTEX_BOX = [-500, -500, -7200], [500, 500, -6800]
_CODE_OF_PARTICLE = {11: 1, 13: 2, 2212: 3, 211: 5, 22: 7}  # what neutrons leave is background, 0
_MUON = 13
_MOST_SIDEWAYS = 25
# Cosmic rays are slow to simulate, so each serves this many times, at other places.
_USES_OF_A_RAY = 4


class _Interaction(NamedTuple):
    activity: Activity
    event_class: int
    energy: float


class NovaSetup(Beam):
    """The neutrino beam, and what lies over it.

    With cosmic rays or pile-up, interactions lie anywhere in the map. The event's truth is that of
    the interaction with the largest summed value.

    Attributes:
        energy: A range in GeV, drawn evenly in its logarithm. The default is a peak at 2 GeV with
            a tail to 18, like NOvA's beam.
        cosmic_rays: The mean number of cosmic muons in a map. Each is a muon prong.
        pile_up: The mean number of further interactions in a map.
    """

    CHUNK: ClassVar[int] = 100

    cosmic_rays: float = Field(default=0.0, ge=0, le=10)
    pile_up: float = Field(default=0.0, ge=0, le=5)

    def transport(self) -> Transport:
        """Start Geant4."""
        from pyg_hep.sim.volumes import nova_transport

        return nova_transport(_PLANES, _CELLS, _PLANE_DEPTH, _CELL_WIDTH)

    def simulate(
        self, transport: Transport, random: np.random.Generator, count: int
    ) -> tuple[Any, ...]:
        """The arguments of `NovaSparseWriter.append` for `count` events that both views see."""
        busy = self.cosmic_rays or self.pile_up
        events = (self._busy_events if busy else self._interactions)(transport, random, count)
        truth = {
            "vertex": np.array([event.activity.vertex for event in events], np.float32),
            "event_class": np.array([event.event_class for event in events]),
            "energy": np.array([event.energy / 1000 for event in events], np.float32),
        }
        return [event.activity.rows for event in events], truth

    def writer(self, path: Path) -> NovaSparseWriter:
        """A new file for the events."""
        return NovaSparseWriter(path)

    def _usual_energy(self, random: np.random.Generator) -> float:
        if random.random() < 0.38:
            return max(600.0, random.normal(1950, 400))
        return np.exp(random.uniform(7.2, 9.8))

    def _interactions(
        self, transport: Transport, random: np.random.Generator, count: int
    ) -> list[_Interaction]:
        found: list[_Interaction] = []
        while len(found) < count:
            energies = []
            states = []
            for _ in range(count - len(found)):
                energies.append(self.draw_energy(random))
                states.append(interaction(random, energies[-1]))
            vertices = random.uniform(*_VERTEX_BOX, (len(states), 3))
            pairs = zip(states, vertices, strict=True)
            primaries = [(code, vertex, p) for state, vertex in pairs for code, p in state]
            deposits = iter(transport(primaries, random))
            for state, vertex, energy in zip(states, vertices, energies, strict=True):
                codes = [code for code, _ in state]
                activity = _read_out(random, codes, [next(deposits) for _ in state], vertex)
                if activity is not None:
                    found.append(_Interaction(activity, event_class(state), energy))
        return found

    def _busy_events(
        self, transport: Transport, random: np.random.Generator, count: int
    ) -> list[_Interaction]:
        sizes = 1 + random.poisson(self.pile_up, count)
        crossings = self.cosmic_rays
        interactions = iter(self._interactions(transport, random, int(sizes.sum())))
        rays = _cosmic_rays(transport, random, int(np.ceil(crossings * count / _USES_OF_A_RAY)))
        events: list[_Interaction] = []
        for size in sizes:
            own = [next(interactions) for _ in range(size)]
            parts = [_placed_in_sight(random, each.activity) for each in own]
            largest = int(np.argmax([part.rows[:, 1].sum() for part in parts]))
            for _ in range(random.poisson(crossings)):
                parts.append(placed(random, rays[random.integers(len(rays))], 0))
            together = Activity(overlay(random, parts), parts[largest].vertex)
            events.append(own[largest]._replace(activity=together))
        return events


def _placed_in_sight(random: np.random.Generator, activity: Activity) -> Activity:
    """An event with no hit could not be stored."""
    while not len((moved := placed(random, activity, _MOST_SIDEWAYS)).rows):
        pass
    return moved


def _cosmic_rays(transport: Transport, random: np.random.Generator, count: int) -> list[Activity]:
    rays: list[Activity] = []
    while len(rays) < count:
        down = cosmic_direction(random)
        deposits = transport([(_MUON, -3000 * down, random.uniform(1500, 8000) * down)], random)
        ray = _read_out(random, [_MUON], deposits, np.zeros(3))
        if ray is not None and (own := ray.rows[:, 3] > 0).any():
            rays.append(ray._replace(rows=ray.rows[own]))
    return rays


def _read_out(
    random: np.random.Generator, particles: list[int], deposits: list[NDArray], vertex: NDArray
) -> Activity | None:
    """The particles' map, or None if a view sees too little."""
    rows = _light(random, particles, deposits)
    if np.bincount(rows[:, 0], minlength=2).min() < 2:
        return None
    corner = _map_corner(rows)
    rows[:, 1:3] -= corner[rows[:, 0]]
    rows = np.concatenate([rows, _noise(random, max(rows[:, 1].max(), 0) + 4)])
    rows = rows[((rows[:, 1:3] >= 0) & (rows[:, 1:3] < (_MAP_PLANES, _MAP_CELLS))).all(axis=1)]
    if len(np.unique(rows[:, 0])) < 2:
        return None
    pixel = (rows[:, 0] * _MAP_PLANES + rows[:, 1]) * _MAP_CELLS + rows[:, 2]
    pixel, first = np.unique(pixel, return_index=True)
    value, label, owner = rows[first, 3:].T
    prong = np.zeros(len(pixel), int)
    owners, number = np.unique(owner[label > 0], return_inverse=True)
    prong[label > 0] = 1 + random.permutation(len(owners))[number]  # the order means nothing
    rows = np.column_stack([pixel, value.clip(1, 255), label, prong])
    return Activity(rows, _in_views(vertex) - corner)


def _in_views(point: NDArray) -> NDArray:
    """A point's (plane, cell) in each view, whose planes alternate with the other's."""
    plane = point[2] / _PLANE_DEPTH + (_PLANES - 1) / 2
    return np.column_stack([(plane - np.arange(2)) / 2, point[:2] / _CELL_WIDTH + (_CELLS - 1) / 2])


def _light(random: np.random.Generator, particles: list[int], deposits: list[NDArray]) -> NDArray:
    """The cells over threshold, as rows of (view, plane, cell, value, label code, particle)."""
    index, energy = np.concatenate(deposits).T
    source = np.repeat(np.arange(len(particles)), [len(rows) for rows in deposits])
    cells, inverse = np.unique(index.astype(int), return_inverse=True)
    shares = np.zeros((len(cells), len(particles)))
    np.add.at(shares, (inverse, source), energy)
    plane, cell = np.divmod(cells, _CELLS)
    gain = random.uniform(2.2, 4.5, 2)[plane % 2]  # photoelectrons per MeV, by distance to readout
    counts = random.poisson(shares.sum(axis=1) * gain)
    owner = shares.argmax(axis=1)
    value = np.ceil(counts / gain / _FULL_SCALE_MEV * 255)
    label = np.array([_CODE_OF_PARTICLE.get(abs(code), 0) for code in particles])[owner]
    rows = np.column_stack([plane % 2, plane // 2, cell, value, label, owner]).astype(int)
    return rows[counts + random.normal(0, 2, len(counts)) > 13]


def _map_corner(rows: NDArray) -> NDArray:
    """The map starts at the first hit that has company, and is centred on each view's median."""
    planes = np.sort(rows[:, 1])
    crowded = np.flatnonzero(planes[3:] - planes[:-3] <= 3)
    first = max(planes[0], planes[crowded[0] if len(crowded) else 0] - 2)
    centre = np.array([np.median(rows[rows[:, 0] == view, 2]) for view in (0, 1)]).astype(int)
    return np.column_stack([[first, first], centre - _MAP_CELLS // 2])


def _noise(random: np.random.Generator, planes: int) -> NDArray:
    count = random.poisson(_NOISE_HITS)
    view = random.integers(0, 2, count)
    plane = random.integers(0, planes, count)
    cell = random.normal(_MAP_CELLS / 2, 14, count).round()
    value = random.integers(3, 9, count)
    return np.column_stack([view, plane, cell, value, np.zeros((count, 2))]).astype(int)
