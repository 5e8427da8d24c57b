"""What a segmenter asks of a way to group hits into prongs."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from pyg_hep.models.segmentation.backbone import Backbone
from pyg_hep.models.segmentation.outputs import HitOutputs

__all__ = ["ProngFinder"]


class ProngFinder(nn.Module, ABC):
    """Reads the `prong_features` that the segmentation head gives each hit.

    Args:
        channels: The config's `prong_channels`.
        backbone: Says how wide the hits' features are. It is not kept.
    """

    head_channels: int
    """How many prong features it needs."""

    def __init__(self, channels: int, backbone: Backbone) -> None:
        super().__init__()
        self.head_channels = channels

    @classmethod
    def most_prongs(cls, channels: int) -> int | None:
        """The most that it can find in one event, if there is a limit."""
        return None

    @abstractmethod
    def loss(self, outputs: HitOutputs, prong: Tensor, step: int) -> Tensor:
        """The prong loss, summed over hits. `step` is a number that changes with each batch."""

    def pair_loss(self, outputs: HitOutputs, prong: Tensor) -> Tensor | float:
        """A further loss that is too slow for every step, if there is one."""
        return 0.0

    @abstractmethod
    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
