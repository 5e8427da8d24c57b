"""Attention over the neighbours of each hit."""

from __future__ import annotations

from typing import Any, overload

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import Adj

from pyg_hep import ops
from pyg_hep.nn.block import reset_children
from pyg_hep.nn.edges import as_pair, plain_edges
from pyg_hep.nn.fusion import can_fuse, is_plain, queries_keys_values
from pyg_hep.ops.backend import at_least_float32

__all__ = ["ViewAttentionConv"]

Nodes = Tensor | tuple[Tensor, Tensor]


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
        keep_unused_skip: Without `root_weight`, still hold :math:`W_s`, so that `TransformerConv`'s
            `state_dict` loads. It gets no gradient, which `DistributedDataParallel` refuses.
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
        keep_unused_skip: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=0, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.beta = beta and root_weight
        self.dropout = dropout
        self.edge_dim = edge_dim
        self.root_weight = root_weight
        self.pos_dim = pos_dim
        self._alpha: Tensor | None = None

        source, target = as_pair(in_channels)
        width = heads * out_channels
        out_width = width if concat else out_channels
        # These names are TransformerConv's, so that its state_dict loads.
        self.lin_key = Linear(source, width, bias=bias)
        self.lin_query = Linear(target, width, bias=bias)
        self.lin_value = Linear(source, width, bias=bias)
        self.lin_edge = None if edge_dim is None else Linear(edge_dim, width, bias=False)
        skip = Linear(target, out_width, bias=bias)  # always drawn, to keep a seed's weights
        self.lin_skip: Linear = skip if root_weight or keep_unused_skip else None
        self.lin_beta = Linear(3 * out_width, 1, bias=False) if self.beta else None
        self.lin_pos = None
        if pos_dim is not None:
            self.lin_pos = Linear(ops.relative_position_channels(pos_dim), width, bias=False)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)

    @overload
    def forward(
        self,
        x: Nodes,
        edge_index: Adj,
        edge_attr: Tensor | None = None,
        return_attention_weights: None = None,
        pos: Nodes | None = None,
    ) -> Tensor: ...

    @overload
    def forward(
        self,
        x: Nodes,
        edge_index: Adj,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool = ...,
        pos: Nodes | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]: ...

    def forward(
        self,
        x: Nodes,
        edge_index: Adj,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
        pos: Nodes | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        """New node features; with `return_attention_weights`, `(out, (edge_index, alpha))`."""
        source, target = as_pair(x)
        query, key, value = queries_keys_values(self, source, target)
        wants_weights = return_attention_weights is not None
        out, alpha = self._attend(
            target, query, key, value, edge_index, edge_attr, pos, wants_weights
        )
        if not wants_weights:
            return out
        assert alpha is not None
        if isinstance(edge_index, Tensor):
            return out, (edge_index, alpha)
        return out, edge_index.set_value(alpha, layout="coo")  # torch-sparse's SparseTensor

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
        dtype = value_j.dtype
        if attr is not None and weight is not None:
            r_ij = (attr.to(weight.dtype) @ weight.T).view_as(key_j)
            key_j = key_j + r_ij
            value_j = value_j + r_ij
        logit = (at_least_float32(query_i) * key_j).sum(dim=-1) * self.out_channels**-0.5
        alpha = ops.segment_softmax(logit, index.long(), size_i)
        self._alpha = alpha
        if self.training and self.dropout:
            alpha = torch.nn.functional.dropout(alpha, self.dropout)
        return (value_j * alpha.unsqueeze(-1)).to(dtype)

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

    def _attend(
        self,
        target: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        edge_index: Adj,
        edge_attr: Tensor | None,
        pos: Nodes | None,
        wants_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """All of `forward` after the projections. The weights are None if it was fused."""
        edges, stored_values = plain_edges(edge_index, self.flow)
        if edge_attr is None and self.edge_dim is not None:
            edge_attr = stored_values
        attr, weight = self._edge_terms(edges, edge_attr, pos)

        drops = self.training and self.dropout
        if not (wants_weights or drops) and can_fuse(self, ViewAttentionConv):
            out = self.message_and_aggregate(edges, query, key, value, attr, weight)
            alpha = None
        else:
            # propagate_type: (query: Tensor, key: Tensor, value: Tensor, attr: OptTensor,
            #                  weight: OptTensor)
            out = self.propagate(edges, query=query, key=key, value=value, attr=attr, weight=weight)
            alpha = self._alpha
            self._alpha = None

        out = out.flatten(1) if self.concat else out.mean(dim=1)
        if not self.root_weight:
            return out, alpha
        root = self.lin_skip(target)
        if self.lin_beta is None:
            return out + root, alpha
        gate = self.lin_beta(torch.cat([out, root, out - root], dim=-1)).sigmoid()
        return out + gate * (root - out), alpha

    def _edge_terms(
        self, edge_index: Tensor, edge_attr: Tensor | None, pos: Nodes | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """All edge features side by side, and the weight that projects them to r_ij."""
        if (edge_attr is None) != (self.edge_dim is None):
            raise ValueError("expected edge_attr if, and only if, the layer has an edge_dim")
        if (pos is None) != (self.pos_dim is None):
            raise ValueError("expected pos if, and only if, the layer has a pos_dim")
        terms = []
        if edge_attr is not None:
            edge_attr = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
            terms.append(_factors(self.lin_edge, edge_attr))
        if pos is not None:
            terms.append(_factors(self.lin_pos, self._relative_position(pos, edge_index)))
        if not terms:
            return None, None
        if len(terms) == 1:
            return terms[0]
        attrs, weights = zip(*terms, strict=True)
        return torch.cat(attrs, dim=1), torch.cat(weights, dim=1)

    def _relative_position(self, pos: Nodes, edge_index: Tensor) -> Tensor:
        source, target = as_pair(pos)
        if source.shape[1:] != (self.pos_dim,):
            raise ValueError(f"expected pos (N, {self.pos_dim}), got {tuple(source.shape)}")
        if self.flow == "target_to_source":
            return ops.relative_position(target, source, edge_index.flip(0))
        return ops.relative_position(source, target, edge_index)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _factors(linear: Linear, features: Tensor) -> tuple[Tensor, Tensor]:
    """Features and a weight whose product is the layer's output. Only a plain one goes uncalled."""
    if is_plain(linear):
        return features, linear.weight
    out = linear(features.to(next(linear.parameters(), features).dtype))
    return out, torch.eye(out.size(1), dtype=out.dtype, device=out.device)
