"""Single particles in an ePIC-like iron-scintillator calorimeter."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from pyg_hep.geometry import EPIC, Grid, Side
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.sim.particle_gun import Momenta, ParticleGun, rising

if TYPE_CHECKING:
    from pyg_hep.sim.transport import Transport

__all__ = ["CalorimeterSetup"]

_FRONT = 3800.0
_SCINTILLATOR = 3.0
_AIR_GAP = 0.4
_Theta = Annotated[float, Field(ge=0, lt=90)]


class CalorimeterSetup(ParticleGun):
    """The particle gun and the calorimeter, whose face is 3.8 m away. The defaults are ePIC's.

    Attributes:
        theta: The range in degrees, drawn evenly. Phi covers the whole ring.
        cells: Cells along x, y and z.
        pitch: Their size in mm. A layer is 3 mm of scintillator, 0.4 of air, and the rest iron.
        threshold: The least energy that a cell reads out, in GeV.
    """

    CHUNK: ClassVar[int] = 25

    particle: tuple[str, ...] = ("pi+",)
    momentum: Momenta = (1.0, 125.0)
    theta: Annotated[tuple[_Theta, _Theta], AfterValidator(rising)] = (15.57, 18.43)
    cells: tuple[Side, Side, Side] = EPIC.shape
    pitch: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = EPIC.pitch
    threshold: PositiveFloat = EPIC.threshold

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pitch[2] <= _SCINTILLATOR + _AIR_GAP:
            raise ValueError(f"a layer needs more than {_SCINTILLATOR + _AIR_GAP} mm")
        half_side = min(np.multiply(self.grid.shape, self.pitch)[:2]) / 2
        if self.theta[1] > (edge := math.degrees(math.atan2(half_side, _FRONT))):
            raise ValueError(
                f"a theta of {self.theta[1]:g} degrees misses this grid, which ends at {edge:.3g}"
            )
        return self

    @property
    def grid(self) -> Grid:
        """The centres of the scintillator tiles."""
        x, y, _ = (1 - np.array(self.cells)) * self.pitch / 2
        origin = np.round([x, y, _FRONT + self.pitch[2] - _AIR_GAP - _SCINTILLATOR / 2], 9)
        return Grid(
            shape=self.cells, origin=tuple(origin), pitch=self.pitch, threshold=self.threshold
        )

    def transport(self) -> Transport:
        """Start Geant4."""
        from pyg_hep.sim.volumes import calorimeter_transport

        return calorimeter_transport(self.grid, _SCINTILLATOR, _AIR_GAP)

    def simulate(
        self, transport: Transport, random: np.random.Generator, count: int
    ) -> tuple[Any, ...]:
        """The arguments of `EpicCellsWriter.append` for `count` showers."""
        momentum = self.draw_momenta(random, count)
        angles = random.uniform(*self.theta, count), random.uniform(-180, 180, count)
        theta, phi = np.radians(angles)
        vectors = 1000 * momentum[:, None] * _unit_vectors(theta, phi)
        pdg = self.draw_codes(random, count)
        primaries = [(int(code), np.zeros(3), p) for code, p in zip(pdg, vectors, strict=True)]
        deposits = transport(primaries, random)
        shower = np.repeat(np.arange(count), [len(rows) for rows in deposits])
        index, energy = np.concatenate(deposits).T
        nx, ny, nz = self.cells
        z, x, y = np.unravel_index(index.astype(np.int64), (nz, nx, ny))
        particles = {"momentum": momentum, "theta": angles[0], "phi": angles[1], "pdg": pdg}
        return particles, *self.grid.read_out(shower, np.column_stack([x, y, z]), energy / 1000)

    def writer(self, path: Path) -> EpicCellsWriter:
        """A new file for the showers."""
        return EpicCellsWriter(path, self.grid)


def _unit_vectors(theta: NDArray, phi: NDArray) -> NDArray:
    return np.column_stack(
        [np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)]
    )
