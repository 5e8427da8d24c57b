"""Runs single particles through a Geant4 geometry, and returns the energy in each cell.

Lengths are in mm and energies in MeV, Geant4's own units. Import this only under
`geant4_environment`.
"""

from collections.abc import Callable
from typing import Any

import geant4_pybind as g4
import numpy as np
from numpy.typing import NDArray

__all__ = ["Gun", "Primary", "Transport", "seed_geant4"]

Primary = tuple[int, NDArray, NDArray]
"""A PDG code, a position and a momentum."""

Builder = Callable[[], tuple[Any, list[Any]]]
"""Builds the volumes. Returns the world, and the logical volumes that are read out."""


class Gun(g4.G4VUserPrimaryGeneratorAction):
    """Fires the particles that `events` lists for each event of a Geant4 run."""

    def __init__(self) -> None:
        super().__init__()
        self.gun = g4.G4ParticleGun(1)
        self.events: list[list[Primary]] = []

    def GeneratePrimaries(self, event: Any) -> None:
        """Geant4 calls this at the start of each event."""
        for code, position, momentum in self.events[event.GetEventID()]:
            particle = g4.G4ParticleTable.GetParticleTable().FindParticle(code)
            mass = particle.GetPDGMass()
            size = float(np.linalg.norm(momentum))
            self.gun.SetParticleDefinition(particle)
            self.gun.SetParticleEnergy(float(np.hypot(size, mass) - mass))
            self.gun.SetParticleMomentumDirection(g4.G4ThreeVector(*(momentum / size)))
            self.gun.SetParticlePosition(g4.G4ThreeVector(*position))
            self.gun.GeneratePrimaryVertex(event)


def seed_geant4(random: np.random.Generator) -> None:
    """Two seeds, so that no two of even millions of calls are likely to share a stream."""
    seeds = " ".join(map(str, random.integers(1, 2**31 - 1, 2)))
    g4.G4UImanager.GetUIpointer().ApplyCommand(f"/random/setSeeds {seeds}")


class _Detector(g4.G4VUserDetectorConstruction):
    def __init__(self, build: Builder, shape: tuple[int, ...], depths: tuple[int, ...]) -> None:
        super().__init__()
        self.build = build
        self.shape = shape
        self.depths = depths

    def Construct(self) -> Any:
        world, self.readout = self.build()
        return world

    def ConstructSDandField(self) -> None:
        # A built-in scorer sums the deposits in C++, with no Python call per step.
        detector = g4.G4MultiFunctionalDetector("cells")
        detector.RegisterPrimitive(g4.G4PSEnergyDeposit3D("energy", *self.shape, *self.depths))
        g4.G4SDManager.GetSDMpointer().AddNewDetector(detector)
        for volume in self.readout:
            self.SetSensitiveDetector(volume, detector)


class _Collector(g4.G4UserEventAction):
    def __init__(self) -> None:
        super().__init__()
        self.deposits: list[NDArray] = []

    def EndOfEventAction(self, event: Any) -> None:
        hits = event.GetHCofThisEvent().GetHC(0)
        self.deposits.append(np.array(list(hits), dtype=np.float64).reshape(-1, 2))


class Transport:
    """FTFP_BERT transport. Geant4 allows one per process.

    Args:
        build: Makes the geometry.
        shape: The cells along three axes, the last varying fastest in a cell's flat index.
        depths: For each axis, how many volumes above the read-out one its number is found.
    """

    def __init__(self, build: Builder, shape: tuple[int, ...], depths: tuple[int, ...]) -> None:
        self.manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
        self.manager.SetUserInitialization(_Detector(build, shape, depths))
        self.manager.SetUserInitialization(g4.FTFP_BERT())
        self.gun = Gun()
        self.collector = _Collector()
        self.manager.SetUserAction(self.gun)
        self.manager.SetUserAction(self.collector)
        self.manager.Initialize()
        # The scorer has no Birks quenching, which is what hides slow neutrons' recoils in real
        # scintillator. Dropping those neutrons stands in for it.
        g4.G4UImanager.GetUIpointer().ApplyCommand("/physics_engine/neutron/energyLimit 10 MeV")
        self.manager.BeamOn(0)  # builds the physics tables

    def __call__(self, particles: list[Primary], random: np.random.Generator) -> list[NDArray]:
        """For each particle, rows of (flat cell index, energy)."""
        seed_geant4(random)
        self.gun.events = [[particle] for particle in particles]
        self.collector.deposits = []
        self.manager.BeamOn(len(particles))
        return self.collector.deposits
