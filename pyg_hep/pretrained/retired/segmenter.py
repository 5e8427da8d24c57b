"""A segmenter with the retired backbone."""

from torch import Tensor, nn

from pyg_hep.models import Reconstruction, Segmenter
from pyg_hep.models.segmentation.points import Points
from pyg_hep.pretrained.retired.config import RetiredConfig
from pyg_hep.pretrained.retired.hybrid import RetiredBackbone
from pyg_hep.pretrained.retired.slices import cut_into_slices

__all__ = ["RetiredSegmenter"]


class RetiredSegmenter(Segmenter):
    """It assumes one interaction, so it cuts an event into slices if that is too crowded."""

    backbone: RetiredBackbone

    def segment_points(
        self, inputs: Tensor, hits: Points, whole_events: bool = True
    ) -> Reconstruction:
        """Segment each slice alone."""
        limit = self.backbone.config.most_crowding
        if limit is None:
            return super().segment_points(inputs, hits, whole_events)
        slices = cut_into_slices(hits, self.backbone.graph(hits), limit)
        found = self.decide(self.hit_outputs(inputs, slices.hits, slices.edge_index))
        prong = found.prong if slices.hits is hits else slices.renumber(found.prong)
        return Reconstruction(found._replace(prong=prong), None)

    def _new_backbone(self) -> nn.Module:
        config = RetiredConfig.read(self.config.retired, "segmenter.retired")
        return RetiredBackbone(config, self.views, self.normalization)
