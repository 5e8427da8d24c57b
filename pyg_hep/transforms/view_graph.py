"""The graphs that `ViewAttentionConv` and `InterViewAttention` run on."""

from collections.abc import Mapping, Sequence
from itertools import permutations

from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_hep import ops

__all__ = ["KNNGraph", "ViewGraph", "view_edges"]


class KNNGraph(BaseTransform):
    """Give a `Data`, or a batch, the `edge_index` of `ops.knn_graph` on its `pos`.

    Args:
        k: Neighbours per node.
        loop: Count each node as its own first neighbour.
    """

    def __init__(self, k: int = 8, loop: bool = False) -> None:
        self.k = k
        self.loop = loop

    def forward(self, data: Data) -> Data:
        """Replace the edges, and drop the features of the old ones."""
        if isinstance(data, HeteroData) or data.pos is None:
            raise ValueError("expected a Data with pos; ViewGraph takes a HeteroData")
        data.edge_index = ops.knn_graph(data.pos, self.k, data.batch, self.loop)
        data.edge_attr = None
        data.edge_weight = None
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k}, loop={self.loop})"


class ViewGraph(BaseTransform):
    """Give a `HeteroData`, or a batch, the edges of `view_edges`, for views of any name.

    Args:
        k: Neighbours within a view.
        inter_view_k: Neighbours in each other view. The default is `k`; 0 keeps views apart.
        views: The node types to connect. The default is all that have `pos`.
        shared_axis: The column of `pos` that means the same in every view.
    """

    def __init__(
        self,
        k: int = 8,
        inter_view_k: int | None = None,
        views: Sequence[str] | None = None,
        shared_axis: int = 0,
    ) -> None:
        self.k = k
        self.inter_view_k = inter_view_k
        self.views = views
        self.shared_axis = shared_axis

    def forward(self, data: HeteroData) -> HeteroData:
        """Set the `edge_index` of each edge type (source, "to", target)."""
        if not isinstance(data, HeteroData):
            raise ValueError("expected a HeteroData; KNNGraph takes a Data")
        placed = [view for view in data.node_types if "pos" in data[view]]
        views = placed if self.views is None else self.views
        if not views or not set(views) <= set(placed):
            raise ValueError(f"expected pos in the views {list(views)}, but only {placed} have it")
        pos = {view: data[view].pos for view in views}
        if any(not -rows.size(-1) <= self.shared_axis < rows.size(-1) for rows in pos.values()):
            raise ValueError(f"expected a column {self.shared_axis} in the pos of every view")
        pos = {view: rows.roll(-self.shared_axis, dims=-1) for view, rows in pos.items()}
        batch = {view: data[view].get("batch") for view in views}
        for edge_type, edges in view_edges(pos, self.k, batch, self.inter_view_k).items():
            data[edge_type].edge_index = edges
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in vars(self).items())})"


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
    if not inter_view_k:
        return edges
    for source, target in permutations(pos_dict, 2):
        pairs = ops.knn(
            pos_dict[source], pos_dict[target], inter_view_k, batch[source], batch[target], dims=1
        )
        edges[source, "to", target] = pairs.flip(0)
    return edges
