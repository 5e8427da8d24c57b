"""Attention within and between the views of a detector."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj

from pyg_hep.nn.block import reset_children
from pyg_hep.nn.edges import plain_edges
from pyg_hep.nn.fusion import are_few, project
from pyg_hep.nn.view_attention_conv import ViewAttentionConv

__all__ = ["InterViewAttention"]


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
    r"""The heterogeneous attention of HPST, with its own weights for each ordered pair of views.

    For hit :math:`i` of view :math:`b`, with neighbours :math:`N_a(i)` in view :math:`a`:

    .. math::
        x'_i = W_s^b x_i + \sum_a \sum_{j \in N_a(i)} \alpha^{ab}_{ij} (W_v^{ab} x_j + r_{ij})

    Each sum over :math:`j` is a `ViewAttentionConv` with its own softmax. The relative position
    :math:`r_{ij}` is zero between views, whose coordinates measure different things.

    Args:
        in_channels: Input width of every view, a width for each view, or -1 to infer each.
        out_channels: Width of each head.
        views: Node types, any number of them.
        heads: Number of heads.
        pos_dim: Number of coordinates a hit, or None to ignore position.
        root_weight: Add the root term :math:`W_s^b x_i`.
        **kwargs: Passed to each `ViewAttentionConv`.

    Shapes:
        `x_dict` and `pos_dict` map each view to (N, in_channels) and (N, pos_dim).
        `edge_index_dict` maps (source view, any name, target view) to (2, E); a missing pair has
        no edges. The output maps every view to (N, heads * out_channels).
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        views: Sequence[str],
        heads: int = 1,
        pos_dim: int | None = 2,
        root_weight: bool = True,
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
        self.convs = _Convs()
        for source, target in self.relations:
            within = source == target
            conv = ViewAttentionConv(
                (widths[source], widths[target]),
                out_channels,
                heads,
                root_weight=root_weight and within,
                pos_dim=pos_dim if within else None,
                **kwargs,
            )
            if not conv.root_weight:
                del conv.lin_skip  # it would never get a gradient
            self.convs[_Convs.name((source, target))] = conv

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)

    def conv(self, source: str, target: str) -> ViewAttentionConv:
        """The layer that carries messages from view `source` to view `target`."""
        return cast(ViewAttentionConv, self.convs[source, target])

    def forward(
        self,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[tuple[str, str, str], Adj],
        pos_dict: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """New features for every view."""
        if any(view not in x_dict for view in self.views):
            raise ValueError(f"expected features for views {self.views}, got {tuple(x_dict)}")
        for edge_type in edge_index_dict:
            if edge_type[0] not in x_dict or edge_type[2] not in x_dict:
                raise ValueError(f"expected edges between {tuple(x_dict)}, got {edge_type}")
        convs, projections = list(self.convs.values()), self._project(x_dict)
        out: dict[str, Tensor] = {}
        for (source, target), conv, own in zip(self.relations, convs, projections, strict=True):
            x = x_dict[source], x_dict[target]
            edges = [e for (a, _, b), e in edge_index_dict.items() if (a, b) == (source, target)]
            if len(edges) != 1:
                none = x[0].new_empty(2, 0, dtype=torch.long)
                edges = [torch.cat([none, *(plain_edges(e)[0] for e in edges)], dim=1)]
            pos = pos_dict[target] if pos_dict is not None and conv.pos_dim else None
            message = conv(x, edges[0], pos=pos, projections=own)
            out[target] = out[target] + message if target in out else message
        return out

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
