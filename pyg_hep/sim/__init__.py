"""Training data from Geant4. Only worker processes import Geant4 itself."""

from pyg_hep.sim.argon import ArgonSetup
from pyg_hep.sim.calorimeter import CalorimeterSetup
from pyg_hep.sim.nova import NovaSetup
from pyg_hep.sim.run import run_simulation
from pyg_hep.sim.tungsten import TungstenSetup

__all__ = ["ArgonSetup", "CalorimeterSetup", "NovaSetup", "TungstenSetup", "run_simulation"]
