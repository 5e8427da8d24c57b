"""Attention within and between the views of a detector."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, cast, overload

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj

from pyg_hep import ops
from pyg_hep.nn.block import reset_children
from pyg_hep.nn.edges import plain_edges
from pyg_hep.nn.fusion import are_few, project
from pyg_hep.nn.view_attention_conv import ViewAttentionConv

__all__ = ["InterViewAttention"]

EdgeType = tuple[str, str, str]
_SHARED = "shared"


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
        pos_dim: Number of coordinates a hit, or None to ignore position.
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
        self.relations = list(product(self.views, repeat=2))
        widths = (
            in_channels if isinstance(in_channels, Mapping) else dict.fromkeys(views, in_channels)
        )
        self.share_weights, self.pos_dim = share_weights, pos_dim

        def new_conv(source: str, target: str, **settings: Any) -> ViewAttentionConv:
            sides = widths[source], widths[target]
            conv = ViewAttentionConv(sides, out_channels, heads, **kwargs | settings)
            if not conv.root_weight:
                del conv.lin_skip  # it would never get a gradient
            return conv

        self.convs = _Convs()
        if share_weights:
            if len({widths[view] for view in views}) > 1:
                raise ValueError(f"expected one width with share_weights, got {in_channels}")
            position = ops.relative_position_channels(pos_dim) if pos_dim else 0
            edge_dim = (kwargs.get("edge_dim") or 0) + position or None
            first = self.views[0]
            self.convs[_SHARED] = new_conv(first, first, root_weight=root_weight, edge_dim=edge_dim)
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
        return cast(
            ViewAttentionConv, self.convs[_SHARED if self.share_weights else (source, target)]
        )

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
    ) -> Any:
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
        graphs = [
            _edges_of(pair, edge_index_dict, edge_attr_dict, x_dict[pair[0]])
            for pair in self.relations
        ]
        attend = self._attend_together if self.share_weights else self._attend_apart
        return attend(x_dict, graphs, pos_dict)

    def _attend_apart(
        self, x_dict: Mapping[str, Tensor], graphs: list[Any], pos_dict: Mapping[str, Tensor] | None
    ) -> dict[str, Tensor]:
        out: dict[str, Tensor] = {}
        steps = self.relations, self.convs.values(), graphs, self._project(x_dict)
        for (source, target), conv, graph, own in zip(*steps, strict=True):
            pos = pos_dict[target] if pos_dict is not None and conv.pos_dim else None
            message = conv((x_dict[source], x_dict[target]), *graph, pos=pos, projections=own)
            out[target] = out[target] + message if target in out else message
        return out

    def _attend_together(
        self, x_dict: Mapping[str, Tensor], graphs: list[Any], pos_dict: Mapping[str, Tensor] | None
    ) -> dict[str, Tensor]:
        if self.pos_dim and pos_dict is None:
            raise ValueError("expected pos_dict, since the layer has a pos_dim")
        sizes = [x_dict[view].size(0) for view in self.views]
        first_row = {view: sum(sizes[:number]) for number, view in enumerate(self.views)}
        joined, features = [], []
        for (source, target), (edges, attr) in zip(self.relations, graphs, strict=True):
            edges = plain_edges(edges)[0]
            joined.append(torch.stack([edges[0] + first_row[source], edges[1] + first_row[target]]))
            own = [] if attr is None else [attr]
            if self.pos_dim and pos_dict is not None:
                relative = ops.relative_position(pos_dict[source], pos_dict[target], edges)
                own.append(relative * (source == target))
            features += [torch.cat(own, dim=1)] if own else []
        x = torch.cat([x_dict[view] for view in self.views])
        attr = torch.cat(features) if features else None
        out = self.convs[_SHARED](x, torch.cat(joined, dim=1), attr)
        return dict(zip(self.views, out.split(sizes), strict=True))

    def _project(self, x_dict: Mapping[str, Tensor]) -> list[list[Tensor] | None]:
        """Each relation's queries, keys and values, from one product for each small view."""
        convs: list[Any] = list(self.convs.values())
        if not all(are_few(x_dict[view]) for view in self.views):
            return [None] * len(convs)
        count, shape, found = len(self.views), (convs[0].heads, convs[0].out_channels), []
        for n, view in enumerate(self.views):
            linears = [conv.lin_query for conv in convs[n::count]]
            for conv in convs[n * count : (n + 1) * count]:
                linears += conv.lin_key, conv.lin_value
            found.append(project(x_dict[view], linears, shape))
        return [
            [found[target][source], *found[source][count + 2 * target :][:2]]
            for source, target in product(range(count), repeat=2)
        ]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Weights of format version 1 number the convs."""
        for number, name in enumerate(self.convs):
            old = f"{prefix}convs.{number}."
            for key in [key for key in state_dict if key.startswith(old)]:
                state_dict[f"{prefix}convs.{name}.{key.removeprefix(old)}"] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _edges_of(
    pair: tuple[str, ...],
    edge_index_dict: Mapping[EdgeType, Adj],
    edge_attr_dict: Mapping[EdgeType, Tensor] | None,
    like: Tensor,
) -> tuple[Adj, Tensor | None]:
    """All edges from one view to another, whatever their types are called, and their features."""
    types = [key for key in edge_index_dict if (key[0], key[2]) == pair]
    edges = [edge_index_dict[key] for key in types]
    if len(edges) != 1:
        none = like.new_empty(2, 0, dtype=torch.long)
        edges = [torch.cat([none, *(plain_edges(own)[0] for own in edges)], dim=1)]
    if not edge_attr_dict:
        return edges[0], None
    tables = {key: a.unsqueeze(1) if a.dim() == 1 else a for key, a in edge_attr_dict.items()}
    return edges[0], torch.cat([next(iter(tables.values()))[:0], *(tables[key] for key in types)])
