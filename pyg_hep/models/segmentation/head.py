"""What a segmenter asks of an extra head, which learns one more thing about hits or events."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from torch import Tensor, nn
from torch_geometric.data import Batch

from pyg_hep import ops
from pyg_hep.errors import InputError
from pyg_hep.models.segmentation.outputs import HitOutputs
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.registry import Registry
from pyg_hep.settings import Settings

__all__ = ["HEADS", "Head", "register_head"]


class Head(nn.Module, ABC):
    """A subclass sets `name` and `truth`, and defines `forward` and `loss`.

    Args:
        config: Its section of the config, as a `Config`.
        width: The number of features that the backbone gives each hit.
    """

    name: ClassVar[str]
    """The key of its section under `segmenter.heads`, and the name of its result."""
    Config: ClassVar[type[Settings]] = Settings
    """Its settings and their defaults. A saved model stores all of them."""
    per: ClassVar[Literal["event", "hit"]] = "event"
    """What each row of its output describes."""
    truth: ClassVar[str]
    """The attribute of the events, or the feature of the hits, that it learns."""

    def __init__(self, config: Any, width: int) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def forward(self, outputs: HitOutputs) -> Tensor:
        """One row for each event, or for each hit."""

    @abstractmethod
    def loss(self, output: Tensor, truth: Tensor) -> Tensor:
        """The mean loss of the rows whose truth is known. It is added to the loss per hit."""

    def result(self, output: Tensor) -> Tensor:
        """What `predict` writes, such as probabilities for an output of logits."""
        return output

    def truth_in(self, batch: Batch, views: Sequence[str]) -> Tensor:
        """A table has only columns of hits, so a head for events can also learn one of those."""
        if self.per == "event" and self.truth in batch.stores[0]:
            return batch[self.truth]
        if not all(self.truth in batch[view] for view in views):
            raise InputError(
                f"the head {self.name} learns each {self.per}'s {self.truth}, but the data has none"
            )
        truth = join_views(batch, views, self.truth)
        if self.per == "hit":
            return truth
        return ops.segment_max(truth, join_views(batch, views, "batch"), batch.num_graphs)


HEADS = Registry[Head]("head", Head, "pyg_hep.heads")


def register_head[Subclass: type[Head]](head: Subclass) -> Subclass:
    """Let configs and model files name a subclass of `Head`.

    A package can instead list it, by its name, under the entry point `pyg_hep.heads`.
    """
    HEADS.register(head)
    return head
