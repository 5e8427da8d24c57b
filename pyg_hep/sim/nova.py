"""Neutrino interactions in a NOvA-like detector, cut to NOvA's pixel maps."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from pyg_hep.io.nova_sparse import NovaSparseWriter
from pyg_hep.settings import Settings
from pyg_hep.sim.interactions import interaction

if TYPE_CHECKING:
    from pyg_hep.sim.transport import Transport

__all__ = ["NovaSetup"]

_PLANES, _CELLS = 280, 320
_MAP_PLANES, _MAP_CELLS = 100, 80
_FULL_SCALE_MEV, _NOISE_HITS = 278.0, 4.0
_VERTEX_BOX = [-500, -500, -7200], [500, 500, -6800]
_CODE_OF_PARTICLE = {11: 1, 13: 2, 2212: 3, 211: 5, 22: 7}  # what neutrons leave is background, 0
_Energy = Annotated[float, Field(ge=0.6, le=100)]


class NovaSetup(Settings):
    """The neutrino beam.

    Attributes:
        energy: A range in GeV, drawn evenly in its logarithm. The default is a peak at 2 GeV with
            a tail to 18, like NOvA's beam.
    """

    CHUNK: ClassVar[int] = 100

    energy: tuple[_Energy, _Energy] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.energy is not None and self.energy[0] > self.energy[1]:
            raise ValueError("expected the lower end of the energy range first")
        return self

    def transport(self) -> "Transport":
        """Start Geant4."""
        from pyg_hep.sim.volumes import nova_transport

        return nova_transport(_PLANES, _CELLS)

    def simulate(
        self, transport: "Transport", random: np.random.Generator, count: int
    ) -> tuple[Any, ...]:
        """The arguments of `NovaSparseWriter.append` for `count` events that both views see."""
        maps: list[NDArray] = []
        while len(maps) < count:
            states = [interaction(random, self._energy(random)) for _ in range(count - len(maps))]
            vertices = random.uniform(*_VERTEX_BOX, (len(states), 3))
            pairs = zip(states, vertices, strict=True)
            primaries = [(code, vertex, p) for state, vertex in pairs for code, p in state]
            deposits = iter(transport(primaries, random))
            for state in states:
                rows = _read_out(random, [c for c, _ in state], [next(deposits) for _ in state])
                maps += [] if rows is None else [rows]
        return (maps,)

    def writer(self, path: Path) -> NovaSparseWriter:
        """A new file for the events."""
        return NovaSparseWriter(path)

    def _energy(self, random: np.random.Generator) -> float:
        if self.energy is not None:
            return 1000 * np.exp(random.uniform(*np.log(self.energy)))
        if random.random() < 0.38:
            return max(600.0, random.normal(1950, 400))
        return np.exp(random.uniform(7.2, 9.8))


def _read_out(
    random: np.random.Generator, particles: list[int], deposits: list[NDArray]
) -> NDArray | None:
    """Rows of (pixel, value, label code, prong), or None if a view sees too little."""
    rows = _light(random, particles, deposits)
    if np.bincount(rows[:, 0], minlength=2).min() < 2:
        return None
    _move_into_map(rows)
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
    return np.column_stack([pixel, value.clip(1, 255), label, prong])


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
    owner, value = shares.argmax(axis=1), np.ceil(counts / gain / _FULL_SCALE_MEV * 255)
    label = np.array([_CODE_OF_PARTICLE.get(abs(code), 0) for code in particles])[owner]
    rows = np.column_stack([plane % 2, plane // 2, cell, value, label, owner]).astype(int)
    return rows[counts + random.normal(0, 2, len(counts)) > 13]


def _move_into_map(rows: NDArray) -> None:
    """The map starts at the first hit that has company, and is centred on each view's median."""
    planes = np.sort(rows[:, 1])
    crowded = np.flatnonzero(planes[3:] - planes[:-3] <= 3)
    rows[:, 1] -= max(planes[0], planes[crowded[0] if len(crowded) else 0] - 2)
    centre = np.array([np.median(rows[rows[:, 0] == view, 2]) for view in (0, 1)]).astype(int)
    rows[:, 2] += _MAP_CELLS // 2 - centre[rows[:, 0]]


def _noise(random: np.random.Generator, planes: int) -> NDArray:
    count = random.poisson(_NOISE_HITS)
    view, plane = random.integers(0, 2, count), random.integers(0, planes, count)
    cell, value = random.normal(_MAP_CELLS / 2, 14, count).round(), random.integers(3, 9, count)
    return np.column_stack([view, plane, cell, value, np.zeros((count, 2))]).astype(int)
