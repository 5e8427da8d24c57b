"""Attention over the neighbours of each hit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import Adj

from pyg_hep import ops
from pyg_hep.nn.block import reset_children
from pyg_hep.nn.edges import plain_edges
from pyg_hep.nn.fusion import can_fuse, is_plain, queries_keys_values

__all__ = ["ViewAttentionConv"]


class ViewAttentionConv(MessagePassing):
    r"""PyG's `TransformerConv`, fused, and optionally aware of relative position.

    .. math::
        x'_i = W_s x_i + \sum_{j \in N(i)} \alpha_{ij} (W_v x_j + r_{ij}), \qquad
        \alpha_{ij} = \mathrm{softmax}_j \, (W_q x_i)^\top (W_k x_j + r_{ij}) / \sqrt{C}

    where :math:`r_{ij} = W_e e_{ij} + W_p \phi(p_j - p_i)`, and :math:`\phi` is
    `pyg_hep.ops.relative_position`.

    Args:
        in_channels: Input width, a (source, target) pair of widths, or -1 to infer it.
        out_channels: Width C of each head.
        heads: Number of heads.
        concat: Concatenate the heads, rather than average them.
        beta: Mix the root and the messages with a learned gate.
        dropout: Dropout on the attention weights.
        edge_dim: Width of `edge_attr`, if there is one.
        bias: Give the projections a bias.
        root_weight: Add the root term :math:`W_s x_i`.
        pos_dim: Number of coordinates in `pos`, if there is one.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        `x` (N, in_channels) and `pos` (N, pos_dim), or (source, target) pairs of them;
        `edge_index` (2, E), an `EdgeIndex` or a transposed sparse matrix; `edge_attr`
        (E, edge_dim). The output is (N, heads * C), or (N, C) without `concat`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        pos_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=0, **kwargs)
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.beta, self.dropout = concat, beta and root_weight, dropout
        self.edge_dim, self.root_weight, self.pos_dim = edge_dim, root_weight, pos_dim
        self._alpha: Tensor | None = None

        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        width = heads * out_channels
        out_width = width if concat else out_channels
        # These names are TransformerConv's, so that its state_dict loads.
        self.lin_key = Linear(source, width, bias=bias)
        self.lin_query = Linear(target, width, bias=bias)
        self.lin_value = Linear(source, width, bias=bias)
        self.lin_edge = None if edge_dim is None else Linear(edge_dim, width, bias=False)
        self.lin_skip = Linear(target, out_width, bias=bias)
        self.lin_beta = Linear(3 * out_width, 1, bias=False) if self.beta else None
        self.lin_pos = None
        if pos_dim is not None:
            self.lin_pos = Linear(ops.relative_position_channels(pos_dim), width, bias=False)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Adj,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
        pos: Tensor | tuple[Tensor, Tensor] | None = None,
        projections: Sequence[Tensor] | None = None,
    ) -> Any:
        """New node features; with `return_attention_weights`, `(out, (edge_index, alpha))`.

        A caller that has the queries, keys and values already may pass them as `projections`.
        """
        source, target = (x, x) if isinstance(x, Tensor) else x
        query, key, value = projections or queries_keys_values(self, source, target)
        edges, values = plain_edges(edge_index, self.flow)
        edge_attr = values if edge_attr is None and self.edge_dim is not None else edge_attr
        attr, weight = self._edge_terms(edges, edge_attr, pos)

        wants_weights = return_attention_weights is not None
        drops = self.training and self.dropout
        if not (wants_weights or drops) and can_fuse(self, ViewAttentionConv):
            out = self.message_and_aggregate(edges, query, key, value, attr, weight)
        else:
            # propagate_type: (query: Tensor, key: Tensor, value: Tensor, attr: OptTensor,
            #                  weight: OptTensor)
            out = self.propagate(edges, query=query, key=key, value=value, attr=attr, weight=weight)
        alpha = self._alpha
        if alpha is not None:
            self._alpha = None

        out = out.flatten(1) if self.concat else out.mean(dim=1)
        if self.lin_beta is not None:
            root = self.lin_skip(target)
            gate = self.lin_beta(torch.cat([out, root, out - root], dim=-1)).sigmoid()
            out = out + gate * (root - out)
        elif self.root_weight:
            out = out + self.lin_skip(target)
        if not wants_weights:
            return out
        if isinstance(edge_index, Tensor):
            return out, (edge_index, alpha)
        return out, edge_index.set_value(alpha, layout="coo")

    def message(
        self,
        query_i: Tensor,
        key_j: Tensor,
        value_j: Tensor,
        attr: Tensor | None,
        weight: Tensor | None,
        index: Tensor,
        size_i: int,
    ) -> Tensor:
        """Each edge's weighted value, (E, heads, C)."""
        dropout = self.dropout if self.training else 0.0
        messages, self._alpha = ops.attention_messages(
            query_i, key_j, value_j, index, size_i, attr, weight, dropout
        )
        return messages

    def message_and_aggregate(
        self,
        edge_index: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attr: Tensor | None,
        weight: Tensor | None,
    ) -> Tensor:
        """The sum of the messages, without forming them."""
        return ops.neighbor_attention(query, key, value, edge_index, attr, weight)

    def _edge_terms(
        self,
        edge_index: Tensor,
        edge_attr: Tensor | None,
        pos: Tensor | tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor | None, Tensor | None]:
        """All edge features side by side, and the weight that projects them."""
        if (edge_attr is None) != (self.edge_dim is None):
            raise ValueError("expected edge_attr if, and only if, the layer has an edge_dim")
        if (pos is None) != (self.pos_dim is None):
            raise ValueError("expected pos if, and only if, the layer has a pos_dim")
        terms = []
        if edge_attr is not None and self.lin_edge is not None:
            edge_attr = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
            terms.append(_factors(self.lin_edge, edge_attr))
        if pos is not None and self.lin_pos is not None:
            source, target = (pos, pos) if isinstance(pos, Tensor) else pos
            if source.shape[1:] != (self.pos_dim,):
                raise ValueError(f"expected pos (N, {self.pos_dim}), got {tuple(source.shape)}")
            if self.flow == "target_to_source":
                source, target, edge_index = target, source, edge_index.flip(0)
            terms.append(_factors(self.lin_pos, ops.relative_position(source, target, edge_index)))
        if len(terms) < 2:
            return terms[0] if terms else (None, None)
        attrs, weights = zip(*terms, strict=True)
        return torch.cat(attrs, dim=1), torch.cat(weights, dim=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _factors(linear: Linear, features: Tensor) -> tuple[Tensor, Tensor]:
    """Features and a weight whose product is the layer's output. Only a plain one goes uncalled."""
    if is_plain(linear):
        return features, linear.weight
    out = linear(features.to(next(linear.parameters(), features).dtype))
    return out, torch.eye(out.size(1), dtype=out.dtype, device=out.device)
