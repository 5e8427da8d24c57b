"""What a segmenter says about the interaction as a whole: its vertex, class and energy."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyg_hep import ops
from pyg_hep.models.segmentation.outputs import EventEstimate
from pyg_hep.models.segmentation.points import Points
from pyg_hep.models.segmentation.side_tasks import hit_errors
from pyg_hep.nn.block import Linear
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.schema import EVENT_CLASSES, NONE

__all__ = ["EventHead", "EventOutput"]

_WIDTH = 96
# A hit's confidence in its vote, the offset to it, the logarithm of its spread, and `bearing`.
_VOTE_CHANNELS = [1, 2, 1, 4]
_LEAST_SPREAD = 0.4  # in pixels
# Votes within about this many pixels of each other count as one place.
_VOTE_REACH = 2.0
_VERTEX_WEIGHT = 0.04
_CLASS_WEIGHT = 0.1
_ENERGY_WEIGHT = 0.2
_BEARING_WEIGHT = 0.4


class EventOutput(NamedTuple):
    """Each hit votes for a place of the vertex. The votes of a view are a mixture density."""

    log_share: Tensor
    """The logarithm of each hit's share of its view's votes."""
    vote: Tensor
    """(N, 2), in pixels."""
    spread: Tensor
    """How uncertain each vote is, in pixels."""
    bearing: Tensor
    """A side task, (N, 4): where the vertex lies from the hit, and from its prong's nearest hit."""
    class_logits: Tensor
    log_energy: Tensor


class EventHead(nn.Module):
    """Reads the backbone's features, and the hits' classes."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.hidden = Linear(width, width)
        self.vote_output = Linear(width, sum(_VOTE_CHANNELS))
        self.summary = Linear(2 * width + 2 * num_classes, _WIDTH)
        self.output = Linear(_WIDTH, len(EVENT_CLASSES) + 1)

    def forward(
        self, features: Tensor, probability: Tensor, signal: Tensor, value: Tensor, hits: Points
    ) -> EventOutput:
        """`signal` (N,) is the probability that a hit is the interaction's."""
        hidden = functional.silu(self.hidden(self.norm(features)))
        votes = at_least_float32(self.vote_output(hidden))
        confidence, offset, log_spread, bearing = votes.split(_VOTE_CHANNELS, dim=1)
        log_share = _log_softmax(2 * confidence.squeeze(1), hits)
        step = offset * (1 + offset.abs())  # so that outputs of order one can reach far
        spread = _LEAST_SPREAD + log_spread.squeeze(1).clamp(max=6).exp()

        def total(rows: Tensor) -> Tensor:
            return ops.segment_sum(rows, hits.event, hits.num_events) / len(hits.views)

        hidden = at_least_float32(hidden)
        signal = signal.detach().unsqueeze(1)
        mean = total(hidden * signal) / (total(signal) + 1)
        at_vertex = total(hidden * log_share.detach().exp().unsqueeze(1))
        by_class = total(torch.cat([probability, probability * value.unsqueeze(1)], dim=1).detach())
        summary = torch.cat([2 * mean, at_vertex, by_class.log1p() - 2], dim=1)
        out = at_least_float32(self.output(functional.silu(self.summary(summary))))
        return EventOutput(log_share, hits.pos + step, spread, bearing, out[:, :-1], out[:, -1])

    @staticmethod
    def class_columns(classes: Sequence[str]) -> list[tuple[str, str]]:
        """What the last columns of `summary` read: the hits of each class, and then their value."""
        return [(total, name) for total in ("hits", "value") for name in classes]

    def loss(
        self,
        output: EventOutput,
        hits: Points,
        prong: Tensor,
        vertex: Tensor,
        label: Tensor,
        energy: Tensor,
    ) -> Tensor:
        """The loss of each event times its hits, summed. Unknown truth costs nothing."""
        vertex = vertex.transpose(0, 1).flatten(0, 1)  # a row for each of `hits.group`
        has_vertex = vertex.isfinite().all(1)[hits.group]
        vertex = vertex.nan_to_num()[hits.group]
        miss = (output.vote - vertex).square().sum(dim=1)
        # Student's distribution, so that far votes are not dragged along.
        density = output.log_share - 2 * (output.spread + miss / output.spread).log()
        log_likelihood = (density - _log_softmax(density, hits)) * has_vertex
        bearing = hit_errors(output.bearing, _bearing(vertex, hits, prong)) * has_vertex
        by_hit = _BEARING_WEIGHT * bearing * (prong != NONE) - _VERTEX_WEIGHT * log_likelihood
        classes = functional.cross_entropy(
            output.class_logits, label, ignore_index=NONE, reduction="none"
        )
        known = energy > 0
        error = functional.smooth_l1_loss(
            output.log_energy, energy.where(known, 1).log(), reduction="none", beta=0.1
        )
        whole = _CLASS_WEIGHT * classes + _ENERGY_WEIGHT * error * known
        return (whole[hits.event] + by_hit).sum()

    def estimate(self, output: EventOutput, hits: Points) -> EventEstimate:
        """The likeliest results, with the vertex in pixels."""
        vertex = _agreed_vertex(output, hits).view(len(hits.views), hits.num_events, 2)
        probability = output.class_logits.softmax(dim=1)
        return EventEstimate(vertex.transpose(0, 1), probability, output.log_energy.exp())


def _bearing(vertex: Tensor, hits: Points, prong: Tensor) -> Tensor:
    offset = vertex - hits.pos
    distance = (offset.square().sum(dim=1, keepdim=True) + 1).sqrt()
    parts, part = (prong * hits.num_groups + hits.group).unique(return_inverse=True)
    gap = -ops.segment_max(-distance, part, len(parts))[part]
    return torch.cat([1.5 * offset / distance, distance.log() - 3, gap.log() - 1], dim=1)


def _log_softmax(logits: Tensor, hits: Points) -> Tensor:
    """Over the hits of each view of each event."""
    logits = logits - hits.reduced(ops.segment_max, logits.detach(), hits.group)
    return logits - hits.reduced(ops.segment_sum, logits.exp(), hits.group).log()


def _agreed_vertex(output: EventOutput, hits: Points) -> Tensor:
    """Each view proposes its best vote's place along the shared axis. The views then choose one."""
    views = len(hits.views)
    events = hits.num_events
    groups = hits.num_groups
    reach = output.spread.square() + _VOTE_REACH**2
    merit = output.log_share - reach.log()

    def mean_vote(weight: Tensor) -> Tensor:
        terms = torch.cat([output.vote, torch.ones_like(output.vote[:, :1])], dim=1)
        sums = ops.segment_sum(terms * weight.unsqueeze(1), hits.group, groups)
        return sums[:, :2] / sums[:, 2:]

    def best_vote(merit: Tensor) -> Tensor:
        return mean_vote((merit == hits.reduced(ops.segment_max, merit, hits.group)).to(merit))

    # Each view supports a proposal as far as its own votes lie near it, by Student's distribution.
    proposed = best_vote(merit)[:, 0].view(views, events).T
    gaps = output.vote[:, :1] - proposed.index_select(0, hits.event)
    gaps = gaps.masked_fill(gaps.isnan(), 1e6)  # an empty view proposes nothing
    merits = merit.unsqueeze(1) - 1.5 * (gaps.square() / reach.unsqueeze(1)).log1p()
    support = ops.segment_sum(merits.exp(), hits.group, groups).clamp(min=1e-30).log()
    chosen = support.view(views, events, views).sum(dim=0).argmax(dim=1)
    merit = merits.gather(1, ops.look_up(chosen, hits.event).unsqueeze(1)).squeeze(1)

    # In each view, the vertex is the mean of the votes near the best one for the chosen proposal.
    apart = (output.vote - best_vote(merit).index_select(0, hits.group)).square().sum(dim=1)
    near = merit - apart / (2 * _VOTE_REACH**2)
    return mean_vote((near - hits.reduced(ops.segment_max, near, hits.group)).exp())
