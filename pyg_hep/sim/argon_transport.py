"""Runs particles through a box of liquid argon, and says which particle made each step.

Lengths are in mm, energies in MeV and times in ns. Import this only under `geant4_environment`.
"""

from typing import Any

import geant4_pybind as g4
import numpy as np
from numpy.typing import NDArray

from pyg_hep.sim.transport import Gun, Primary, seed_geant4
from pyg_hep.sim.volumes import box, place
from pyg_hep.sim.wire_readout import SIZE, Steps, TrueParticle

__all__ = ["ArgonTransport"]

_LONGEST_STEP = 2.0  # so that a track's charge fluctuates from wire to wire
_ELECTROMAGNETIC = 11, 22


class _Ancestry(g4.G4UserTrackingAction):
    """Lists the particles that NuGraph's labels tell apart.

    A delta ray counts as its track, and everything in a shower as the particle that began it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.particles: dict[int, TrueParticle] = {}
        self.owners: dict[int, tuple[int, bool]] = {}  # and whether children have the same owner
        self.owner = 0
        self.time = 0.0
        self.charged = False

    def PreUserTrackingAction(self, track: Any) -> None:
        number = track.GetTrackID()
        definition = track.GetDefinition()
        parent, inherits = self.owners.get(track.GetParentID(), (0, False))
        if not inherits:
            process = str(track.GetCreatorProcess().GetProcessName()) if parent else "primary"
            inherits = process.endswith(("Ioni", "PairProd"))
        if inherits:
            self.owners[number] = parent, True
        else:
            code = definition.GetPDGEncoding()
            momentum = track.GetMomentum().mag()
            self.owners[number] = number, abs(code) in _ELECTROMAGNETIC
            self.particles[number] = TrueParticle(number, parent, code, momentum, process, "")
        self.owner = self.owners[number][0]
        self.time = track.GetGlobalTime()
        self.charged = definition.GetPDGCharge() != 0

    def PostUserTrackingAction(self, track: Any) -> None:
        if (particle := self.particles.get(track.GetTrackID())) is not None:
            process = track.GetStep().GetPostStepPoint().GetProcessDefinedStep()
            name = str(process.GetProcessName()) if process else ""
            self.particles[particle.number] = particle._replace(end_process=name)


class _StepRecorder(g4.G4VSensitiveDetector):
    def __init__(self, ancestry: _Ancestry) -> None:
        super().__init__("steps")
        self.ancestry = ancestry
        self.rows: list[tuple[float, ...]] = []

    def ProcessHits(self, step: Any, _history: Any) -> bool:
        track = self.ancestry
        if track.charged:
            a = step.GetPreStepPoint().GetPosition()
            b = step.GetPostStepPoint().GetPosition()
            energy = step.GetTotalEnergyDeposit()
            self.rows.append((a.x, a.y, a.z, b.x, b.y, b.z, energy, track.owner, track.time))
        return track.charged


class _Chamber(g4.G4VUserDetectorConstruction):
    def __init__(self, recorder: _StepRecorder) -> None:
        super().__init__()
        self.recorder = recorder

    def Construct(self) -> Any:
        self.argon = box("argon", "G4_lAr", *SIZE)
        self.limits = g4.G4UserLimits(_LONGEST_STEP)
        self.argon.SetUserLimits(self.limits)
        return place(self.argon, None)

    def ConstructSDandField(self) -> None:
        g4.G4SDManager.GetSDMpointer().AddNewDetector(self.recorder)
        self.SetSensitiveDetector(self.argon, self.recorder)


class ArgonTransport:
    """FTFP_BERT transport. Geant4 allows one per process."""

    def __init__(self) -> None:
        self.manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
        physics = g4.FTFP_BERT()
        physics.RegisterPhysics(g4.G4StepLimiterPhysics())
        self.manager.SetUserInitialization(physics)  # Geant4 wants this before any action exists
        self.ancestry = _Ancestry()
        self.gun = Gun()
        self.recorder = _StepRecorder(self.ancestry)
        self.manager.SetUserInitialization(_Chamber(self.recorder))
        self.manager.SetUserAction(self.gun)
        self.manager.SetUserAction(self.ancestry)
        self.manager.Initialize()
        self.manager.BeamOn(0)  # builds the physics tables

    def __call__(
        self, primaries: list[Primary], random: np.random.Generator
    ) -> tuple[Steps, dict[int, TrueParticle]]:
        """The steps of all charged particles of one event, and its particles by number."""
        seed_geant4(random)
        self.gun.events = [primaries]
        self.recorder.rows = []
        self.ancestry.owners = {}
        self.ancestry.particles = {}
        self.manager.BeamOn(1)
        rows: NDArray = np.array(self.recorder.rows).reshape(-1, 9)
        steps = Steps(rows[:, :3], rows[:, 3:6], rows[:, 6], rows[:, 7].astype(int), rows[:, 8])
        return steps, self.ancestry.particles
