"""Attention within and between the views of a detector."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, cast, overload

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj

from pyg_hep import ops
from pyg_hep.nn.block import reset_children
from pyg_hep.nn.edges import plain_edges
from pyg_hep.nn.fusion import are_few, project
from pyg_hep.nn.view_attention_conv import ViewAttentionConv
from pyg_hep.ops.backend import is_hooked

__all__ = ["InterViewAttention"]

EdgeType = tuple[str, str, str]
ViewPair = tuple[str, str]
_SHARED = "shared"


class _Graph(NamedTuple):
    """All edges from one view to another, and their features."""

    edges: Adj
    attr: Tensor | None


class _Convs(nn.ModuleDict):
    """A conv for each pair of views. PyG's explainers find them by edge type, or by name."""

    @staticmethod
    def name(key: Any) -> str:
        return key if isinstance(key, str) else f"{key[0]}__to__{key[-1]}".replace(".", "#")

    def __getitem__(self, key: Any) -> nn.Module:
        return super().__getitem__(self.name(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self.name(key))


class InterViewAttention(nn.Module):
    r"""The heterogeneous attention of HPST, within and between the views of a detector.

    For hit :math:`i` of view :math:`b`, with neighbours :math:`N_a(i)` in view :math:`a`:

    .. math::
        x'_i = W_s^b x_i + \sum_a \sum_{j \in N_a(i)} \alpha^{ab}_{ij} (W_v^{ab} x_j + r_{ij})

    Each sum over :math:`j` is a `ViewAttentionConv` with its own softmax. The relative position
    :math:`r_{ij}` is zero between views, whose coordinates measure different things.

    With `share_weights`, all pairs of views have the same weights, and one softmax runs over all
    of a hit's neighbours. Edge features can then say which edges cross between views.

    Args:
        in_channels: Input width of every view, a width for each view, or -1 to infer each.
        out_channels: Width of each head.
        views: Node types, any number of them.
        heads: Number of heads.
        pos_dim: Number of coordinates per hit, or None to ignore position.
        root_weight: Add the root term :math:`W_s^b x_i`.
        share_weights: Use one set of weights and one softmax. All views need the same width.
        **kwargs: Passed to each `ViewAttentionConv`, such as `edge_dim`.

    Shapes:
        `x_dict` and `pos_dict` map each view to (N, in_channels) and (N, pos_dim).
        `edge_index_dict` maps (source view, any name, target view) to (2, E); a missing pair has
        no edges. `edge_attr_dict` has the same keys, and (E, edge_dim). The output maps every view
        to (N, heads * out_channels).

        With `share_weights` and no `pos_dim`, the views may also come as one table: tensors in
        place of all the dictionaries, as from `HeteroData.to_homogeneous`. That is faster.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        views: Sequence[str],
        heads: int = 1,
        pos_dim: int | None = 2,
        root_weight: bool = True,
        share_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if isinstance(views, str) or not views or len(set(views)) != len(views):
            raise ValueError(f"expected a list of distinct view names, got {views!r}")
        self.views = tuple(views)
        self.relations = list(product(self.views, self.views))
        self.share_weights = share_weights
        self.pos_dim = pos_dim
        if isinstance(in_channels, Mapping):
            widths = in_channels
        else:
            widths = dict.fromkeys(views, in_channels)

        def new_conv(source: str, target: str, **settings: Any) -> ViewAttentionConv:
            sides = (widths[source], widths[target])
            settings = kwargs | settings | {"keep_unused_skip": False}
            return ViewAttentionConv(sides, out_channels, heads, **settings)

        self.convs = _Convs()
        if share_weights:
            if len({widths[view] for view in views}) > 1:
                raise ValueError(f"expected one width with share_weights, got {in_channels}")
            # Relative position enters as further edge features, which are zero between views.
            edge_dim = kwargs.get("edge_dim") or 0
            if pos_dim:
                edge_dim += ops.relative_position_channels(pos_dim)
            self.convs[_SHARED] = new_conv(
                views[0], views[0], root_weight=root_weight, edge_dim=edge_dim or None
            )
            return
        for source, target in self.relations:
            within = source == target
            self.convs[_Convs.name((source, target))] = new_conv(
                source,
                target,
                root_weight=root_weight and within,
                pos_dim=pos_dim if within else None,
            )

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)

    def conv(self, source: str, target: str) -> ViewAttentionConv:
        """The layer that carries messages from view `source` to view `target`."""
        key = _SHARED if self.share_weights else (source, target)
        return cast(ViewAttentionConv, self.convs[key])

    @overload
    def forward(
        self,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[EdgeType, Adj],
        pos_dict: Mapping[str, Tensor] | None = None,
        edge_attr_dict: Mapping[EdgeType, Tensor] | None = None,
    ) -> dict[str, Tensor]: ...

    @overload
    def forward(
        self,
        x_dict: Tensor,
        edge_index_dict: Adj,
        pos_dict: None = None,
        edge_attr_dict: Tensor | None = None,
    ) -> Tensor: ...

    def forward(
        self, x_dict: Any, edge_index_dict: Any, pos_dict: Any = None, edge_attr_dict: Any = None
    ) -> dict[str, Tensor] | Tensor:
        """New features for every view."""
        if isinstance(x_dict, Tensor):
            if not self.share_weights or self.pos_dim:
                raise ValueError("expected a tensor for each view, or share_weights and no pos_dim")
            return self.convs[_SHARED](x_dict, edge_index_dict, edge_attr_dict)
        if any(view not in x_dict for view in self.views):
            raise ValueError(f"expected features for views {self.views}, got {tuple(x_dict)}")
        for edge_type in edge_index_dict:
            if edge_type[0] not in x_dict or edge_type[2] not in x_dict:
                raise ValueError(f"expected edges between {tuple(x_dict)}, got {edge_type}")
            if edge_attr_dict is not None and edge_type not in edge_attr_dict:
                raise ValueError(f"expected edge features for {edge_type} too")
        graphs = {
            pair: _graph_of(pair, edge_index_dict, edge_attr_dict, like=x_dict[pair[0]])
            for pair in self.relations
        }
        attend = self._attend_together if self.share_weights else self._attend_apart
        return attend(x_dict, graphs, pos_dict)

    def _attend_apart(
        self,
        x_dict: Mapping[str, Tensor],
        graphs: Mapping[ViewPair, _Graph],
        pos_dict: Mapping[str, Tensor] | None,
    ) -> dict[str, Tensor]:
        """Each pair of views has its own conv, and a view adds up what they send it."""
        convs: dict[ViewPair, Any] = dict(zip(self.relations, self.convs.values(), strict=True))
        projected = self._project_together(x_dict, convs)
        out: dict[str, Tensor] = {}
        for (source, target), conv in convs.items():
            edges, attr = graphs[source, target]
            pos = pos_dict[target] if pos_dict is not None and conv.pos_dim else None
            if projected is None:
                message = conv((x_dict[source], x_dict[target]), edges, attr, pos=pos)
            else:
                query, key, value = projected[source, target]
                message, _ = conv._attend(x_dict[target], query, key, value, edges, attr, pos)
            out[target] = out[target] + message if target in out else message
        return out

    def _project_together(
        self, x_dict: Mapping[str, Tensor], convs: Mapping[ViewPair, Any]
    ) -> dict[ViewPair, tuple[Tensor, Tensor, Tensor]] | None:
        """Each conv's queries, keys and values, from one matrix product per view.

        It is None if that would gain nothing, or if a conv is hooked or replaced.
        """
        if not all(are_few(x_dict[view]) for view in self.views):
            return None
        if any(type(conv) is not ViewAttentionConv or is_hooked(conv) for conv in convs.values()):
            return None
        first = convs[self.relations[0]]
        shape = (first.heads, first.out_channels)
        query = {}
        key = {}
        value = {}
        for view in self.views:
            linears = [convs[source, view].lin_query for source in self.views]
            for target in self.views:
                linears += [convs[view, target].lin_key, convs[view, target].lin_value]
            outputs = iter(project(x_dict[view], linears, shape))
            for source in self.views:
                query[source, view] = next(outputs)
            for target in self.views:
                key[view, target] = next(outputs)
                value[view, target] = next(outputs)
        return {pair: (query[pair], key[pair], value[pair]) for pair in convs}

    def _attend_together(
        self,
        x_dict: Mapping[str, Tensor],
        graphs: Mapping[ViewPair, _Graph],
        pos_dict: Mapping[str, Tensor] | None,
    ) -> dict[str, Tensor]:
        """The shared conv runs once, on all views as one table."""
        if self.pos_dim and pos_dict is None:
            raise ValueError("expected pos_dict, since the layer has a pos_dim")
        sizes = [x_dict[view].size(0) for view in self.views]
        first_row = {view: sum(sizes[:number]) for number, view in enumerate(self.views)}
        all_edges = []
        all_features = []
        for (source, target), graph in graphs.items():
            edges, _ = plain_edges(graph.edges)
            rows = [edges[0] + first_row[source], edges[1] + first_row[target]]
            all_edges.append(torch.stack(rows))
            features = [] if graph.attr is None else [graph.attr]
            if self.pos_dim and pos_dict is not None:
                relative = ops.relative_position(pos_dict[source], pos_dict[target], edges)
                features.append(relative * (source == target))
            if features:
                all_features.append(torch.cat(features, dim=1))
        x = torch.cat([x_dict[view] for view in self.views])
        attr = torch.cat(all_features) if all_features else None
        out = self.convs[_SHARED](x, torch.cat(all_edges, dim=1), attr)
        return dict(zip(self.views, out.split(sizes), strict=True))


def _graph_of(
    pair: ViewPair,
    edge_index_dict: Mapping[EdgeType, Adj],
    edge_attr_dict: Mapping[EdgeType, Tensor] | None,
    like: Tensor,
) -> _Graph:
    """Join the edges from one view to another, whatever their types are called."""
    types = [key for key in edge_index_dict if (key[0], key[2]) == pair]
    if len(types) == 1:
        edges = edge_index_dict[types[0]]
    else:
        no_edges = like.new_empty(2, 0, dtype=torch.long)
        edges = torch.cat([no_edges, *(plain_edges(edge_index_dict[key])[0] for key in types)], 1)
    if not edge_attr_dict:
        return _Graph(edges, None)
    tables = {key: a.unsqueeze(1) if a.dim() == 1 else a for key, a in edge_attr_dict.items()}
    no_features = next(iter(tables.values()))[:0]
    return _Graph(edges, torch.cat([no_features, *(tables[key] for key in types)]))
