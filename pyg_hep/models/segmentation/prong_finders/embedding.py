"""Prongs as clusters in a learned space."""

from torch import Tensor

from pyg_hep import losses, ops
from pyg_hep.models.segmentation.backbone import Backbone
from pyg_hep.models.segmentation.outputs import HitOutputs
from pyg_hep.models.segmentation.prong_finders.finder import ProngFinder

__all__ = ["EmbeddedProngs"]

# Two hits this far apart are as likely to share a prong as not.
_RADIUS = 2.0
# Of the clustering that scored best on held-out training events.
_REACH = 2.0
_SIZE_BONUS = 0.5


class EmbeddedProngs(ProngFinder):
    """Hits cluster around seeds, in any number of prongs."""

    def __init__(self, channels: int, backbone: Backbone) -> None:
        super().__init__(channels + 1, backbone)  # the last one scores the hit as a seed

    def loss(self, outputs: HitOutputs, prong: Tensor, step: int) -> Tensor:
        """The prong loss, summed over hits. Each `step` draws other seeds."""
        hits = outputs.hits
        # The draw is a hash of the hit's place, so an event gets the same seeds in any process.
        along, across = hits.pos.double().unbind(1)
        phase = along * 2**0.5 + across * 307**0.5 + hits.view * 5**0.5 + step
        lots = (1e5 * phase.sin()) % 1
        embedding = outputs.prong_features[:, :-1]
        seed_score = outputs.prong_features[:, -1]
        return losses.embedding_loss(embedding, seed_score, prong, hits.event, _RADIUS, lots=lots)

    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        embedding = outputs.prong_features[:, :-1]
        seed_score = outputs.prong_features[:, -1]
        event = outputs.hits.event
        return ops.cluster_embeddings(embedding, seed_score, event, _REACH, _SIZE_BONUS)
