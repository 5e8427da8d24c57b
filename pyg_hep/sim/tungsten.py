"""Single particles in the silicon-tungsten calorimeter of the CaloChallenge's datasets 2 and 3."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, field_validator

from pyg_hep.geometry import Cylinder
from pyg_hep.geometry.cylinder import Layer
from pyg_hep.io.formats.calo_challenge import CaloChallengeWriter, read_binning
from pyg_hep.io.options import ReadOptions
from pyg_hep.sim.particle_gun import Momenta, ParticleGun

if TYPE_CHECKING:
    from pyg_hep.sim.transport import Transport

__all__ = ["TungstenSetup"]

_SHEETS = 90
_TUNGSTEN = 1.4  # mm
_SILICON = 0.3
_SAMPLING_FRACTION = 0.033
# All sectors meet on the axis, so a particle starts about this many mm off it.
_OFF_AXIS = 1e-3
_DATASET_2 = Cylinder(
    layers=(Layer(r_edges=tuple(round(4.65 * ring, 2) for ring in range(10)), sectors=16),) * 45,
    threshold=15.15e-6,
)


class TungstenSetup(ParticleGun):
    """Particles enter 90 flat sheets of tungsten and silicon along the axis of the voxels.

    Attributes:
        binning: The voxels, or their XML file. Its layers share the sheets evenly. The default is
            that of dataset 2.
        threshold: The least energy that a voxel reads out, in GeV. The default is the binning's.
    """

    CHUNK: ClassVar[int] = 10

    particle: tuple[str, ...] = ("e-",)
    momentum: Momenta = (1.0, 100.0)
    binning: Cylinder = _DATASET_2
    threshold: PositiveFloat | None = None

    @field_validator("binning", mode="before")
    @classmethod
    def _read_binning(cls, binning: Any) -> Any:
        is_file = isinstance(binning, str | Path)
        return read_binning(ReadOptions(binning=binning)) if is_file else binning

    @field_validator("binning")
    @classmethod
    def _check_layers(cls, binning: Cylinder) -> Cylinder:
        if len(binning.layers) > _SHEETS:
            raise ValueError(
                f"has {len(binning.layers)} layers, but there are only {_SHEETS} sheets"
            )
        return binning

    @property
    def grid(self) -> Cylinder:
        """The voxels, with the chosen threshold."""
        threshold = self.threshold or self.binning.threshold
        return self.binning.model_copy(update={"threshold": threshold})

    def transport(self) -> Transport:
        """Start Geant4."""
        from pyg_hep.sim.volumes import tungsten_transport

        return tungsten_transport(self.grid, _SHEETS, _TUNGSTEN, _SILICON)

    def simulate(
        self, transport: Transport, random: np.random.Generator, count: int
    ) -> tuple[Any, ...]:
        """The arguments of `CaloChallengeWriter.append` for `count` showers."""
        momentum = self.draw_momenta(random, count)
        starts = np.column_stack([random.normal(0, _OFF_AXIS, (count, 2)), np.full(count, -1.0)])
        pdg = self.draw_codes(random, count)
        primaries = [
            (int(code), start, np.array([0, 0, 1000 * size]))
            for code, start, size in zip(pdg, starts, momentum, strict=True)
        ]
        deposits = transport(primaries, random)
        shower = np.repeat(np.arange(count), [len(rows) for rows in deposits])
        index, energy = np.concatenate(deposits).T
        rings, sectors, layers = self.grid.shape
        layer, sector, ring = np.unravel_index(index.astype(np.int64), (layers, sectors, rings))
        cell = np.column_stack([ring, sector, layer])
        angles = dict.fromkeys(("theta", "phi"), np.zeros(count))
        particles = {"momentum": momentum, **angles, "pdg": pdg}
        return particles, *self.grid.read_out(shower, cell, energy / 1000 / _SAMPLING_FRACTION)

    def writer(self, path: Path) -> CaloChallengeWriter:
        """A new file for the showers."""
        return CaloChallengeWriter(path, self.grid)
