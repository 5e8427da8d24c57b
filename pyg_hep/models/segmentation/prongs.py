"""Two ways to read a head's prong features: the paper's slots, and an embedding."""

import torch
from torch import Tensor

from pyg_hep import losses, ops
from pyg_hep.models.segmentation.points import Points

__all__ = ["EmbeddedProngs", "SlotProngs"]


class SlotProngs:
    """Each hit picks one of a fixed number of slots."""

    def __init__(self, channels: int) -> None:
        self.head_channels = channels

    def loss(self, features: Tensor, prong: Tensor, hits: Points, salt: int) -> Tensor:
        """The prong loss, summed over hits."""
        return losses.slot_loss(features, prong, hits.event)

    def assign(self, features: Tensor, event: Tensor, num_events: int) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        slot = event * self.head_channels + features.argmax(dim=1)
        used = event.new_zeros(num_events * self.head_channels).scatter(
            0, slot, torch.ones_like(slot)
        )
        return used.view(num_events, -1).cumsum(dim=1).flatten()[slot] - 1


class EmbeddedProngs:
    """Hits cluster around seeds in a learned space, in any number of prongs."""

    RADIUS = 2.0
    """Two hits this far apart are as likely to share a prong as not."""
    REACH, SIZE_BONUS = 2.0, 0.5
    """The clustering that scored best on held-out training events."""

    def __init__(self, channels: int) -> None:
        self.head_channels = channels + 1  # the last one scores the hit as a seed

    def loss(self, features: Tensor, prong: Tensor, hits: Points, salt: int) -> Tensor:
        """The prong loss, summed over hits. `salt` draws other seeds at each step."""
        # A hash of the hit's place, so an event gets the same seeds in any batch or process.
        along, across = hits.pos.double().unbind(1)
        lots = (1e5 * (along * 2**0.5 + across * 307**0.5 + hits.view * 5**0.5 + salt).sin()) % 1
        points, score = features[:, :-1], features[:, -1]
        return losses.embedding_loss(points, score, prong, hits.event, self.RADIUS, lots=lots)

    def assign(self, features: Tensor, event: Tensor, num_events: int) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        embedding, score = features[:, :-1], features[:, -1]
        return ops.cluster_embeddings(embedding, score, event, self.REACH, self.SIZE_BONUS)
