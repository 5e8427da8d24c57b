"""Average linkage on a sparse graph, whose nodes lie in several views.

One pass joins every two clusters that are each other's best link.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyg_hep.errors import NotFinite
from pyg_hep.loops import repeat_while
from pyg_hep.ops.backend import as_array, kernel_op, kernels_allowed
from pyg_hep.ops.checks import assume
from pyg_hep.ops.kernels import linkage as kernels
from pyg_hep.ops.segments import look_up, segment_sum

__all__ = ["average_linkage"]

_MOST_VIEWS = 63  # a cluster's views are kept as bits
_MOST_NODES = 2**31
_LEAST_LINK = 1e-37
_TIE_BREAK = 2.0**-51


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
    between_views = look_up(view, first) != look_up(view, second)
    mean_by_key = _mean_by_key(first)
    no_link = torch.full_like(nodes, _LEAST_LINK, dtype=torch.float64)

    # A cluster is named by its lowest node, so a name can only fall.
    def any_joined(cluster: Tensor, before: Tensor, _views: Tensor) -> Tensor:
        return (before - cluster).sum() > 0

    def join_best(cluster: Tensor, _before: Tensor, views: Tensor) -> tuple[Tensor, ...]:
        """`views` has a bit for each view that a cluster has a node in."""
        a = look_up(cluster, first)
        b = look_up(cluster, second)
        low = a.minimum(b)
        high = a.maximum(b)
        a_views = look_up(views, a)
        b_views = look_up(views, b)
        counts = (low < high) & ((a_views & b_views == 0) == between_views)
        link = mean_by_key(total * counts, weight * counts, low * _MOST_NODES + high)

        # A float32 leaves room in the last bits of a float64 to break ties.
        merit = link.double() * (1 - (a + b).double() * _TIE_BREAK)
        best = no_link.scatter_reduce(0, a, merit, "amax").scatter_reduce(0, b, merit, "amax")
        joins = merit == look_up(best, a).maximum(look_up(best, b))
        new_name = nodes.scatter_reduce(0, high, low.where(joins, high), "amin")
        views = views.scatter_reduce(0, low, (a_views | b_views) * joins, "amax")
        return look_up(new_name, cluster), cluster, views

    own_view = look_up(view.new_tensor([1 << number for number in range(num_views)]), view)
    cluster, _, _ = repeat_while(any_joined, join_best, nodes, nodes + 1, own_view)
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


def _mean_by_key(like: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """It gives each row the sum of `weighted` over that of `weight`, among the rows with its key.

    What depends only on the number of rows is made once, since in a loop each operator counts.
    """
    before = (torch.arange(like.size(0), device=like.device) - 1).clamp(min=0)
    zeros = torch.zeros_like(like, dtype=torch.float32)

    def mean(weighted: Tensor, weight: Tensor, key: Tensor) -> Tensor:
        key, order = key.sort()
        rank = (key > look_up(key, before)).cumsum(0)
        index = rank.scatter(0, order, rank)
        total_weight = zeros.scatter_add(0, index, weight).clamp(min=1e-30)
        return look_up(zeros.scatter_add(0, index, weighted) / total_weight, index)

    return mean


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
