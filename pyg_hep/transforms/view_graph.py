"""The graphs that `InterViewAttention` runs on."""

from collections.abc import Mapping
from itertools import permutations

from torch import Tensor

from pyg_hep import ops

__all__ = ["view_edges"]


def view_edges(
    pos_dict: Mapping[str, Tensor],
    k: int,
    batch_dict: Mapping[str, Tensor] | None = None,
    inter_view_k: int | None = None,
) -> dict[tuple[str, str, str], Tensor]:
    """Nearest-neighbour edges for every ordered pair of views, keyed (source, "to", target).

    Within a view, a hit's `k` sources include itself. Between views, distance is measured along
    the first axis, the only one that they share.

    Args:
        pos_dict: Each view's positions.
        k: Neighbours within a view.
        batch_dict: Each view's event numbers, for a batch.
        inter_view_k: Neighbours in each other view. The default is `k`; 0 keeps views apart.
    """
    inter_view_k = k if inter_view_k is None else inter_view_k
    batch = dict.fromkeys(pos_dict) if batch_dict is None else batch_dict
    edges = {
        (view, "to", view): ops.knn_graph(pos, k, batch[view], loop=True)
        for view, pos in pos_dict.items()
    }
    for a, b in permutations(pos_dict, 2) if inter_view_k else ():
        pairs = ops.knn(pos_dict[a], pos_dict[b], inter_view_k, batch[a], batch[b], dims=1)
        edges[a, "to", b] = pairs.flip(0)
    return edges
