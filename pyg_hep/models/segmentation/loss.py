"""What training asks of a further term in a segmenter's loss."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from pyg_hep.models.segmentation.outputs import HitOutputs
from pyg_hep.registry import Registry
from pyg_hep.settings import Settings

__all__ = ["LOSSES", "Loss", "register_loss"]


class Loss(ABC):
    """A subclass sets `name`, and defines `__call__`. A term with weights of its own is a `Head`.

    Args:
        config: Its section of the config, as a `Config`.
    """

    name: ClassVar[str]
    """The key of its section under `training.losses`."""
    Config: ClassVar[type[Settings]] = Settings
    """Its settings and their defaults."""

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def __call__(self, outputs: HitOutputs, label: Tensor, prong: Tensor) -> Tensor:
        """The loss, summed over hits. The true `label` or `prong` of a hit is -1 if it has none."""


LOSSES = Registry[Loss]("loss", Loss, "pyg_hep.losses")


def register_loss[Subclass: type[Loss]](loss: Subclass) -> Subclass:
    """Let configs name a subclass of `Loss`.

    A package can instead list it, by its name, under the entry point `pyg_hep.losses`.
    """
    LOSSES.register(loss)
    return loss
