"""Networks, as plain `nn.Module`s."""

from pyg_hep.models.generation.config import GeneratorConfig
from pyg_hep.models.generation.generator import ShowerGenerator
from pyg_hep.models.segmentation.config import SegmenterConfig
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.segmenter import Reconstruction, Segmentation, Segmenter

__all__ = [
    "GeneratorConfig",
    "Model",
    "Normalization",
    "Reconstruction",
    "Segmentation",
    "Segmenter",
    "SegmenterConfig",
    "ShowerGenerator",
]

Model = Segmenter | ShowerGenerator
