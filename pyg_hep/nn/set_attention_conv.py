"""Attention over all pairs of a set."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear, MessagePassing

from pyg_hep import ops
from pyg_hep.nn.block import reset_children
from pyg_hep.nn.fusion import can_fuse
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import batch_or_zeros

__all__ = ["SetAttentionConv"]


class SetAttentionConv(MessagePassing):
    r"""Every node attends to every node of its set, itself included.

    .. math::
        x'_i = \sum_j \mathrm{softmax}_j \left( (R_i W_q x_i)^\top R_j W_k x_j / \sqrt{C} \right)
               W_v x_j

    With `pos_dim`, :math:`R_i` turns each pair of channels by an angle that is a learned linear
    function of the position :math:`p_i`, so weights depend on :math:`p_j - p_i` alone.
    Without it, :math:`R_i` is the identity.

    Args:
        in_channels: Input width, or -1 to infer it.
        out_channels: Width C of each head. It must be even with `pos_dim`.
        heads: Number of heads.
        pos_dim: Number of coordinates in `pos`, if there is one.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        `x` (N, in_channels), `batch` (N,) in any order, `pos` (N, pos_dim).
        The output is (N, heads * C).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        pos_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=0, **kwargs)
        if pos_dim is not None and out_channels % 2:
            raise ValueError(f"expected an even out_channels with pos_dim, got {out_channels}")
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.pos_dim = pos_dim
        self.explain = False  # an explainer's edge mask is for the caller's edges, not these
        self.lin_query = Linear(in_channels, heads * out_channels)
        self.lin_key = Linear(in_channels, heads * out_channels, bias=False)
        self.lin_value = Linear(in_channels, heads * out_channels)
        self.frequency = None
        if pos_dim is not None:
            self.frequency = nn.Parameter(torch.empty(pos_dim, heads, out_channels // 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights. Each pair of channels starts on one axis, at 1 to 0.01 rad a unit."""
        reset_children(self)
        if self.frequency is not None:
            axes, heads, pairs = self.frequency.shape
            on_axis = torch.randint(axes, (heads, pairs)) == torch.arange(axes).view(-1, 1, 1)
            with torch.no_grad():
                self.frequency.copy_(on_axis * torch.logspace(0, -2, pairs))

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        pos: Tensor | None = None,
        layout: ops.SetLayout | None = None,
    ) -> Tensor:
        """New node features. Pass `SetLayout.from_batch(batch)` to share it between layers."""
        if (pos is None) != (self.pos_dim is None):
            raise ValueError("expected pos if, and only if, the layer has a pos_dim")
        batch = batch_or_zeros(batch, x)
        query, key, value = (
            linear(x).view(-1, self.heads, self.out_channels)
            for linear in (self.lin_query, self.lin_key, self.lin_value)
        )
        if pos is not None and self.frequency is not None:
            with torch.autocast(x.device.type, enabled=False):
                frequency = at_least_float32(self.frequency)
                angle = torch.tensordot(pos.to(frequency.dtype), frequency, dims=1)
            turn = torch.complex(angle.cos(), angle.sin())
            query, key = _rotate(query, turn), _rotate(key, turn)
        if can_fuse(self):
            layout = ops.SetLayout.from_batch(batch) if layout is None else layout
            return self.message_and_aggregate(layout, query, key, value).flatten(1)
        # propagate_type: (query: Tensor, key: Tensor, value: Tensor)
        return self.propagate(ops.set_pairs(batch), query=query, key=key, value=value).flatten(1)

    def message(
        self, query_i: Tensor, key_j: Tensor, value_j: Tensor, index: Tensor, size_i: int | None
    ) -> Tensor:
        """Each pair's weighted value, (pairs, heads, C)."""
        return ops.attention_messages(query_i, key_j, value_j, index, size_i)[0]

    def message_and_aggregate(
        self, layout: ops.SetLayout, query: Tensor, key: Tensor, value: Tensor
    ) -> Tensor:
        """The sum of the messages, without listing the pairs."""
        return ops.set_attention(query, key, value, layout)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _rotate(channels: Tensor, turn: Tensor) -> Tensor:
    pairs = torch.view_as_complex(at_least_float32(channels).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turn).flatten(-2).to(channels.dtype)
