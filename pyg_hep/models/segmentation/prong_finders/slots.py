"""The paper's way to form prongs."""

import torch
from torch import Tensor

from pyg_hep import losses
from pyg_hep.models.segmentation.outputs import HitOutputs
from pyg_hep.models.segmentation.prong_finders.finder import ProngFinder

__all__ = ["SlotProngs"]


class SlotProngs(ProngFinder):
    """Each hit picks one of a fixed number of slots."""

    @classmethod
    def most_prongs(cls, channels: int) -> int:
        """One for each slot."""
        return channels

    def loss(self, outputs: HitOutputs, prong: Tensor, step: int) -> Tensor:
        """The prong loss, summed over hits."""
        return losses.slot_loss(outputs.prong_features, prong, outputs.hits.event)

    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, which is the rank of its slot among the event's used slots."""
        hits = outputs.hits
        slot = hits.event * self.head_channels + outputs.prong_features.argmax(dim=1)
        is_used = slot.new_zeros(hits.num_events * self.head_channels)
        is_used = is_used.scatter(0, slot, torch.ones_like(slot))
        return is_used.view(hits.num_events, -1).cumsum(dim=1).flatten()[slot] - 1
