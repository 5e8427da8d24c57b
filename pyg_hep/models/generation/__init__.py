"""The shower generator, the interface of its designs, and our five designs.

Importing a design's module registers it, so a new one of ours is added to the imports below.
"""

from pyg_hep.models.generation.caloscore import CaloScore
from pyg_hep.models.generation.cell_by_cell import CellByCell
from pyg_hep.models.generation.cells import Cells, Particles, repeat_each
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.layered import Layered
from pyg_hep.models.generation.point_cloud import PointCloud
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.voxels import Voxels

__all__ = [
    "CaloScore",
    "CellByCell",
    "Cells",
    "Layered",
    "Particles",
    "PointCloud",
    "Sampling",
    "ShowerDesign",
    "Voxels",
    "register_design",
    "repeat_each",
]
