"""Average linkage on a sparse graph, whose nodes lie in several views.

One pass joins every two clusters that are each other's best link. It uses only a sort, sums and
maxima, so an ONNX `Loop` can express it.
"""

import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops.backend import as_array, kernel_op, kernels_allowed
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
        score: Each pair's evidence for joining, (E,).
        weight: Each pair's positive weight, (E,).
        view: The view of each node, (N,).
        num_views: How many there are.
    """
    if pairs.dim() != 2 or pairs.size(0) != 2 or score.dim() != 1 or weight.dim() != 1:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (pairs, score, weight))
        raise ValueError(f"expected pairs (2, E), score (E,) and weight (E,), got {shapes}")
    if not 0 < num_views <= _MOST_VIEWS:
        raise ValueError(f"expected 1 to {_MOST_VIEWS} views, got {num_views}")
    link = _linkage_op if kernels_allowed() else _definition
    return link(pairs.long(), score.detach().float(), weight.detach().float(), view, num_views)


def _definition(
    pairs: Tensor, score: Tensor, weight: Tensor, view: Tensor, num_views: int
) -> Tensor:
    nodes = torch.arange(view.size(0), device=view.device)
    if torch.compiler.is_exporting():  # a loop's body cannot compare sizes, only be told them
        for length in score.size(0), weight.size(0):
            torch._check(length == pairs.size(1))
        torch._check(pairs.size(1) > 0)
    first, second = pairs[0].clone(), pairs[1].clone()
    within_view = look_up(view, first) == look_up(view, second)
    in_view = (view.unsqueeze(1) == torch.arange(num_views, device=view.device)).float()

    def join_best(cluster: Tensor, _before: Tensor) -> tuple[Tensor, Tensor]:
        count = cluster.size(0)
        a, b = look_up(cluster, first), look_up(cluster, second)
        views = segment_sum(in_view, cluster, count)
        share_a_view = (views.index_select(0, a) * views.index_select(0, b)).sum(dim=1) > 0
        counted = weight * ((a != b) & (within_view | ~share_a_view))
        link = _mean_by_key(score, counted, a.minimum(b) * count + a.maximum(b))

        own, other, link = torch.cat([a, b]), torch.cat([b, a]), torch.cat([link, link])
        is_best = (link > 0) & (link == look_up(segment_max(link, own, count), own))
        partner = torch.full_like(nodes, _NO_NODE).scatter_reduce(
            0, own, other.masked_fill(~is_best, _NO_NODE), "amin"
        )
        partner = partner.where(partner < _NO_NODE, nodes)
        joined = nodes.minimum(partner).where(look_up(partner, partner) == nodes, nodes)
        return look_up(joined, cluster), cluster

    return repeat_while(lambda now, old: (old - now).sum() > 0, join_best, nodes, nodes + 1)[0]


def _mean_by_key(values: Tensor, weight: Tensor, key: Tensor) -> Tensor:
    """For each row, the weighted mean over the rows with its key, or 0 if they have no weight."""
    key, order = key.sort()
    before = (torch.arange(key.size(0), device=key.device) - 1).clamp(min=0)
    rank = (key != look_up(key, before)).long().cumsum(0)
    index = torch.zeros_like(rank).scatter(0, order, rank)
    total = segment_sum(values * weight, index, key.size(0))
    return look_up(total / segment_sum(weight, index, key.size(0)).clamp(min=1e-30), index)


def _linkage(pairs: Tensor, score: Tensor, weight: Tensor, view: Tensor, num_views: int) -> Tensor:
    found = kernels.average_linkage(*map(as_array, (pairs, score, weight, view)), num_views)
    return torch.from_numpy(found).to(view.device)


_linkage_op = kernel_op(
    "average_linkage", _linkage, lambda _, __, ___, view, ____: torch.empty_like(view)
)
