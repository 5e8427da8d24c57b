"""What a segmenter's network gives for each hit, and what it decides from that."""

from typing import NamedTuple

from torch import Tensor

from pyg_hep.models.segmentation.points import Points

__all__ = ["EventEstimate", "HitOutputs", "Reconstruction", "Segmentation"]


class HitOutputs(NamedTuple):
    """The network's outputs, with one row per hit. Heads and losses read these."""

    hits: Points
    value: Tensor
    """The hit's own, (N,), in units of a typical hit's."""
    features: Tensor
    """The backbone's, (N, width)."""
    class_logits: Tensor
    prong_features: Tensor
    """An embedding, or logits over slots."""
    side_tasks: Tensor
    """Estimates of the prong's size, extent and direction, for training. There may be none."""

    def rows(self, index: Tensor) -> HitOutputs:
        """The outputs of the hits that `index` names."""
        pos, group, *others = (
            column.index_select(0, index) for column in (self.hits.pos, self.hits.group, *self[1:])
        )
        return HitOutputs(self.hits.at(pos, group), *others)


class Segmentation(NamedTuple):
    """The result for each hit. Rows come view after view, in the order of `Segmenter.views`."""

    class_probability: Tensor
    """(N, classes)."""
    prong: Tensor
    """(N,), counted from 0 in each event. Noise has -1."""


class EventEstimate(NamedTuple):
    """The result for each event."""

    vertex: Tensor
    """(events, views, 2), in the units of `pos`. It is NaN in a view that has no hit."""
    class_probability: Tensor
    """(events, 3), in the order of `EVENT_CLASSES`."""
    energy: Tensor
    """The neutrino's, in GeV."""


class Reconstruction(NamedTuple):
    """All of a segmenter's results."""

    hits: Segmentation
    events: EventEstimate | None
    """None unless the model was trained with the truth of whole events."""
    heads: dict[str, Tensor]
    """The result of each extra head, by its name."""
