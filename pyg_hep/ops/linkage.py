"""Average linkage on a sparse graph, whose nodes lie in several views.

One pass joins every two clusters that are each other's best link.
"""

import numpy as np
import torch
from torch import Tensor

from pyg_hep.errors import NotFinite
from pyg_hep.loops import repeat_while
from pyg_hep.ops.backend import as_array, kernel_op, kernels_allowed
from pyg_hep.ops.checks import assume
from pyg_hep.ops.kernels import linkage as kernels
from pyg_hep.ops.segments import look_up, segment_max, segment_sum

__all__ = ["average_linkage"]

_MOST_VIEWS = 63  # the kernel keeps a cluster's views as bits
_NO_NODE = 2**31 - 1


def average_linkage(
    pairs: Tensor, score: Tensor, weight: Tensor, view: Tensor, num_views: int
) -> Tensor:
    """Join nodes into clusters while any link is above 0. Returns each cluster's lowest node.

    The link between two clusters is the weighted mean score of the pairs that connect them. If
    both have nodes in some view, only pairs within a view count. So two tracks that one view tells
    apart are never joined through a track of another view. In a tie, the lower cluster wins.

    Args:
        pairs: Nodes (2, E), in either order. A pair may repeat, or name one node twice.
        score: Each pair's evidence for joining, a finite number, (E,).
        weight: Each pair's positive weight, (E,).
        view: The view of each node, (N,).
        num_views: How many there are.
    """
    if pairs.dim() != 2 or pairs.size(0) != 2 or score.dim() != 1 or weight.dim() != 1:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (pairs, score, weight))
        raise ValueError(f"expected pairs (2, E), score (E,) and weight (E,), got {shapes}")
    if view.dim() != 1 or view.is_floating_point() or pairs.is_floating_point():
        raise ValueError(
            f"expected integer pairs and an integer view (N,), "
            f"got {pairs.dtype} and {view.dtype} of shape {tuple(view.shape)}"
        )
    if not 0 < num_views <= _MOST_VIEWS:
        raise ValueError(f"expected 1 to {_MOST_VIEWS} views, got {num_views}")
    score = score.detach().float()
    weight = weight.detach().float()
    link = _linkage_op if kernels_allowed() else _definition
    return link(pairs.long(), score, weight, view.long(), num_views)


def _definition(
    pairs: Tensor, score: Tensor, weight: Tensor, view: Tensor, num_views: int
) -> Tensor:
    assume(score.size(0) == pairs.size(1))
    assume(weight.size(0) == pairs.size(1))
    assume(pairs.size(1) > 0)
    nodes = torch.arange(view.size(0), device=view.device)
    first, second, total, weight = _each_pair_once(pairs, score * weight, weight, view.size(0))
    within_view = look_up(view, first) == look_up(view, second)
    in_view = (view.unsqueeze(1) == torch.arange(num_views, device=view.device)).float()

    # A cluster is named by its lowest node, so a name can only fall.
    def any_joined(cluster: Tensor, before: Tensor) -> Tensor:
        return (before - cluster).sum() > 0

    def join_best(cluster: Tensor, _before: Tensor) -> tuple[Tensor, Tensor]:
        count = cluster.size(0)
        a = look_up(cluster, first)
        b = look_up(cluster, second)
        nodes_by_view = segment_sum(in_view, cluster, count)
        overlap = nodes_by_view.index_select(0, a) * nodes_by_view.index_select(0, b)
        share_a_view = overlap.sum(dim=1) > 0
        counts = (a != b) & (within_view | ~share_a_view)
        link = _mean_by_key(total * counts, weight * counts, a.minimum(b) * count + a.maximum(b))

        partner = _best_partners(a, b, link, nodes)
        mutual = look_up(partner, partner) == nodes
        new_name = nodes.minimum(partner).where(mutual, nodes)
        return look_up(new_name, cluster), cluster

    cluster, _ = repeat_while(any_joined, join_best, nodes, nodes + 1)
    return cluster


def _each_pair_once(
    pairs: Tensor, total: Tensor, weight: Tensor, nodes: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Both nodes of each distinct pair, and its sums. Every pass then has fewer rows to sort."""
    key = pairs.amin(dim=0) * nodes + pairs.amax(dim=0)
    key, row = key.unique(return_inverse=True)
    count = key.size(0)
    assume(count > 0)
    first = key // nodes
    return (
        first,
        key - first * nodes,
        segment_sum(total, row, count),
        segment_sum(weight, row, count),
    )


def _best_partners(a: Tensor, b: Tensor, link: Tensor, nodes: Tensor) -> Tensor:
    """For each cluster, the one that it has its best link with, or itself if none is above 0."""
    own = torch.cat([a, b])
    other = torch.cat([b, a])
    link = torch.cat([link, link])
    best_link = segment_max(link, own, nodes.size(0))
    is_best = (link > 0) & (link == look_up(best_link, own))
    candidate = other.masked_fill(~is_best, _NO_NODE)
    partner = torch.full_like(nodes, _NO_NODE).scatter_reduce(0, own, candidate, "amin")
    return partner.where(partner < _NO_NODE, nodes)


def _mean_by_key(weighted: Tensor, weight: Tensor, key: Tensor) -> Tensor:
    """For each row, the sum of `weighted` over that of `weight` among the rows with its key."""
    key, order = key.sort()
    before = (torch.arange(key.size(0), device=key.device) - 1).clamp(min=0)
    rank = (key != look_up(key, before)).long().cumsum(0)
    index = torch.zeros_like(rank).scatter(0, order, rank)
    total = segment_sum(weighted, index, key.size(0))
    total_weight = segment_sum(weight, index, key.size(0))
    return look_up(total / total_weight.clamp(min=1e-30), index)


def _linkage(pairs: Tensor, score: Tensor, weight: Tensor, view: Tensor, num_views: int) -> Tensor:
    scores = as_array(score)
    weights = as_array(weight)
    # The kernel would quietly take a NaN for a link below 0.
    if not (np.isfinite(scores).all() and np.isfinite(weights).all()):
        raise NotFinite("a pair has a NaN or infinite score or weight")
    found = kernels.average_linkage(as_array(pairs), scores, weights, as_array(view), num_views)
    return torch.from_numpy(found).to(view.device)


def _fake_linkage(
    _pairs: Tensor, _score: Tensor, _weight: Tensor, view: Tensor, _num_views: int
) -> Tensor:
    return view.new_empty(view.shape)


_linkage_op = kernel_op("average_linkage", _linkage, _fake_linkage)
