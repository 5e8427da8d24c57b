"""Two ways to read a head's prong features: the paper's slots, and an embedding."""

import torch
from torch import Tensor

from pyg_hep import losses, ops

__all__ = ["EmbeddedProngs", "SlotProngs"]


class SlotProngs:
    """Each hit picks one of a fixed number of slots."""

    def __init__(self, channels: int) -> None:
        self.head_channels = channels

    def loss(self, features: Tensor, prong: Tensor, event: Tensor) -> Tensor:
        """The prong loss, summed over hits."""
        return losses.slot_loss(features, prong, event)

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

    def loss(self, features: Tensor, prong: Tensor, event: Tensor) -> Tensor:
        """The prong loss, summed over hits."""
        return losses.embedding_loss(features[:, :-1], features[:, -1], prong, event, self.RADIUS)

    def assign(self, features: Tensor, event: Tensor, num_events: int) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        embedding, score = features[:, :-1], features[:, -1]
        return ops.cluster_embeddings(embedding, score, event, self.REACH, self.SIZE_BONUS)
