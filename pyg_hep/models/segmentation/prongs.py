"""Two ways to read a head's prong features: the paper's slots, and an embedding."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep import losses, ops
from pyg_hep.models.segmentation.points import Points

__all__ = ["EmbeddedProngs", "HitOutputs", "Prongs", "SlotProngs"]


class HitOutputs(NamedTuple):
    """All that the network has made of each hit."""

    hits: Points
    value: Tensor
    """(N,), in units of a typical hit."""
    features: Tensor
    """The backbone's."""
    class_logits: Tensor
    prong_features: Tensor
    shapes: Tensor
    """Estimates of the prong's size, extent and direction, for training. There may be none."""

    def rows(self, index: Tensor) -> "HitOutputs":
        """Those of some hits."""
        pos, group, *others = (
            column.index_select(0, index) for column in (self.hits.pos, self.hits.group, *self[1:])
        )
        return HitOutputs(replace(self.hits, pos=pos, group=group), *others)


class Prongs(nn.Module, ABC):
    """A way to form prongs, which needs `head_channels` numbers for each hit."""

    head_channels: int

    @abstractmethod
    def loss(self, outputs: HitOutputs, prong: Tensor, salt: int) -> Tensor:
        """The prong loss, summed over hits. `salt` differs from step to step."""

    def pair_loss(self, outputs: HitOutputs, prong: Tensor) -> Tensor | float:
        """A further loss that is too slow for every step, if there is one."""
        return 0.0

    @abstractmethod
    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""


class SlotProngs(Prongs):
    """Each hit picks one of a fixed number of slots."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_channels = channels

    def loss(self, outputs: HitOutputs, prong: Tensor, salt: int) -> Tensor:
        """The prong loss, summed over hits."""
        return losses.slot_loss(outputs.prong_features, prong, outputs.hits.event)

    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        event, num_events = outputs.hits.event, outputs.hits.num_events
        slot = event * self.head_channels + outputs.prong_features.argmax(dim=1)
        used = event.new_zeros(num_events * self.head_channels).scatter(
            0, slot, torch.ones_like(slot)
        )
        return used.view(num_events, -1).cumsum(dim=1).flatten()[slot] - 1


class EmbeddedProngs(Prongs):
    """Hits cluster around seeds in a learned space, in any number of prongs."""

    RADIUS = 2.0
    """Two hits this far apart are as likely to share a prong as not."""
    REACH, SIZE_BONUS = 2.0, 0.5
    """The clustering that scored best on held-out training events."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_channels = channels + 1  # the last one scores the hit as a seed

    def loss(self, outputs: HitOutputs, prong: Tensor, salt: int) -> Tensor:
        """The prong loss, summed over hits. `salt` draws other seeds at each step."""
        # A hash of the hit's place, so an event gets the same seeds in any batch or process.
        hits = outputs.hits
        along, across = hits.pos.double().unbind(1)
        lots = (1e5 * (along * 2**0.5 + across * 307**0.5 + hits.view * 5**0.5 + salt).sin()) % 1
        points, score = outputs.prong_features[:, :-1], outputs.prong_features[:, -1]
        return losses.embedding_loss(points, score, prong, hits.event, self.RADIUS, lots=lots)

    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        embedding, score = outputs.prong_features[:, :-1], outputs.prong_features[:, -1]
        event = outputs.hits.event
        return ops.cluster_embeddings(embedding, score, event, self.REACH, self.SIZE_BONUS)
