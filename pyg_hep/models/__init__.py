"""Networks, as plain `nn.Module`s, and what a part of your own needs."""

from pyg_hep.models.generation.cells import Cells
from pyg_hep.models.generation.config import GeneratorConfig
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.generator import ShowerGenerator
from pyg_hep.models.segmentation.backbone import Backbone, register_backbone
from pyg_hep.models.segmentation.config import SegmenterConfig
from pyg_hep.models.segmentation.head import Head, register_head
from pyg_hep.models.segmentation.loss import Loss, register_loss
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.outputs import HitOutputs, Reconstruction, Segmentation
from pyg_hep.models.segmentation.points import Points
from pyg_hep.models.segmentation.segmenter import Segmenter
from pyg_hep.settings import Settings

__all__ = [
    "Backbone",
    "Cells",
    "GeneratorConfig",
    "Head",
    "HitOutputs",
    "Loss",
    "Model",
    "Normalization",
    "Points",
    "Reconstruction",
    "Segmentation",
    "Segmenter",
    "SegmenterConfig",
    "Settings",
    "ShowerDesign",
    "ShowerGenerator",
    "register_backbone",
    "register_design",
    "register_head",
    "register_loss",
]

Model = Segmenter | ShowerGenerator
