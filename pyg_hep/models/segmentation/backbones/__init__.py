"""Our backbones. Importing this registers them, as a user's file registers theirs."""

from pyg_hep.models.segmentation.backbones.gat import ViewGAT
from pyg_hep.models.segmentation.backbones.multi_scale import MultiScaleUNet
from pyg_hep.models.segmentation.backbones.paper_unet import PaperUNet

__all__ = ["MultiScaleUNet", "PaperUNet", "ViewGAT"]
