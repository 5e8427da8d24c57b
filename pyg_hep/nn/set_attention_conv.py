"""Attention over all pairs of a set."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear, MessagePassing

from pyg_hep import ops
from pyg_hep.nn.block import reset_children
from pyg_hep.nn.edges import as_pair
from pyg_hep.nn.fusion import can_fuse, queries_keys_values
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import batch_or_zeros

__all__ = ["SetAttentionConv"]

Nodes = Tensor | tuple[Tensor, Tensor]


class SetAttentionConv(MessagePassing):
    r"""Every node attends to every node of its set, itself included.

    .. math::
        x'_i = \sum_j \mathrm{softmax}_j \left( (R_i W_q x_i)^\top R_j W_k x_j / \sqrt{C} \right)
               W_v x_j

    With `pos_dim`, :math:`R_i` turns each pair of channels by an angle that is a learned linear
    function of the position :math:`p_i`, so weights depend on :math:`p_j - p_i` alone.
    Without it, :math:`R_i` is the identity.

    Args:
        in_channels: Input width, a (source, target) pair of widths, or -1 to infer it.
        out_channels: Width C of each head. It must be even with `pos_dim`.
        heads: Number of heads.
        pos_dim: Number of coordinates in `pos`, if there is one.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        `x` (N, in_channels), `batch` (N,) in any order, `pos` (N, pos_dim), or
        (source, target) pairs of them. The output is (N, heads * C).
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        pos_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=0, **kwargs)
        if pos_dim is not None and out_channels % 2:
            raise ValueError(f"expected an even out_channels with pos_dim, got {out_channels}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.pos_dim = pos_dim
        self.explain = False  # an explainer's edge mask is for the caller's edges, not these
        source, target = as_pair(in_channels)
        self.lin_query = Linear(target, heads * out_channels)
        self.lin_key = Linear(source, heads * out_channels, bias=False)
        self.lin_value = Linear(source, heads * out_channels)
        self.frequency = None
        if pos_dim is not None:
            self.frequency = nn.Parameter(torch.empty(pos_dim, heads, out_channels // 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights. Each channel pair starts on one axis, at 1 to 0.01 rad per unit."""
        reset_children(self)
        if self.frequency is not None:
            axes, heads, pairs = self.frequency.shape
            axis = torch.randint(axes, (heads, pairs))
            on_axis = axis == torch.arange(axes).view(-1, 1, 1)
            with torch.no_grad():
                self.frequency.copy_(on_axis * torch.logspace(0, -2, pairs))

    def forward(
        self,
        x: Nodes,
        batch: Nodes | None = None,
        pos: Nodes | None = None,
        layout: ops.SetLayout | None = None,
    ) -> Tensor:
        """New node features. Pass `SetLayout.from_batch(batch)` to share it between layers."""
        if (pos is None) != (self.pos_dim is None):
            raise ValueError("expected pos if, and only if, the layer has a pos_dim")
        source, target = as_pair(x)
        query, key, value = queries_keys_values(self, source, target)
        if pos is not None:
            source_pos, target_pos = as_pair(pos)
            target_turn = self._turn(target_pos)
            source_turn = target_turn if source_pos is target_pos else self._turn(source_pos)
            query = _rotate(query, target_turn)
            key = _rotate(key, source_turn)

        if can_fuse(self, SetAttentionConv):
            if layout is None and batch is not None:
                layout = ops.SetLayout.from_batch(*_sets_of(batch, source, target))
            return self.message_and_aggregate(layout, query, key, value).flatten(1)
        if layout is not None:
            batch = (layout.source_batch, layout.batch)
        pairs = ops.set_pairs(*_sets_of(batch, source, target))
        if self.flow == "target_to_source":
            pairs = pairs.flip(0)
        # propagate_type: (query: Tensor, key: Tensor, value: Tensor)
        return self.propagate(pairs, query=query, key=key, value=value).flatten(1)

    def message(
        self, query_i: Tensor, key_j: Tensor, value_j: Tensor, index: Tensor, size_i: int
    ) -> Tensor:
        """Each pair's weighted value, (pairs, heads, C). Queries and keys are already turned."""
        logit = (at_least_float32(query_i) * key_j).sum(dim=-1) * self.out_channels**-0.5
        alpha = ops.segment_softmax(logit, index, size_i)
        return (value_j * alpha.unsqueeze(-1)).to(value_j.dtype)

    def message_and_aggregate(
        self, layout: ops.SetLayout | None, query: Tensor, key: Tensor, value: Tensor
    ) -> Tensor:
        """The sum of the messages, without listing the pairs."""
        return ops.set_attention(query, key, value, layout)

    def _turn(self, pos: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines and sines (N, heads, C / 2), outside autocast since they are geometry."""
        assert self.frequency is not None
        with torch.autocast(pos.device.type, enabled=False):
            frequency = at_least_float32(self.frequency)
            angle = pos.to(frequency.dtype) @ frequency.flatten(1)
        angle = angle.unflatten(1, frequency.shape[1:])
        return angle.cos(), angle.sin()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _sets_of(batch: Nodes | None, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The set of each target, and of each source."""
    source_batch, target_batch = (None, None) if batch is None else as_pair(batch)
    return batch_or_zeros(target_batch, target), batch_or_zeros(source_batch, source)


def _rotate(channels: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
    """Turn each pair of channels by its own angle."""
    cos, sin = turn
    pairs = at_least_float32(channels).unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # complex numbers are faster, but do not compile
        a, b = pairs.unbind(-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1).to(channels.dtype)
    turned = torch.view_as_complex(pairs) * torch.complex(cos, sin)
    return torch.view_as_real(turned).flatten(-2).to(channels.dtype)
