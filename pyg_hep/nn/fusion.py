"""Decides when a layer may skip its per-edge messages, and fuses its projections."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear, MessagePassing

from pyg_hep.ops.backend import is_hooked
from pyg_hep.ops.dense import side_by_side
from pyg_hep.ops.linear import in_cpu_autocast, large_linears
from pyg_hep.ops.linear import linear as apply_linear

__all__ = ["are_few", "can_fuse", "is_plain", "project", "queries_keys_values"]

_STEPS = "message", "aggregate", "update"
# On more rows than this a CPU gains nothing from one wide product, and loses its cache.
_MAX_FUSED_ROWS = 2048


def can_fuse(
    layer: MessagePassing, owner: type[MessagePassing], aggrs: Sequence[str] = ("add", "sum")
) -> bool:
    """Whether the fused op of `owner` gives what `propagate` would, with nobody watching.

    PyG's own test looks only at `explain`, so it would skip hooks and ignore `aggr` and `flow`.
    """
    watched = (
        layer.explain
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )
    if watched or not layer.fuse or layer.aggr not in aggrs or layer.flow != "source_to_target":
        return False
    kind = type(layer)
    return kind is owner or all(getattr(kind, step) is getattr(owner, step) for step in _STEPS)


def are_few(x: Tensor) -> bool:
    """Whether one wide product is faster on these rows than several narrow ones."""
    if torch.compiler.is_compiling() or not x.is_cpu:
        return True
    return x.size(0) <= _MAX_FUSED_ROWS or in_cpu_autocast(x)


def is_plain(linear: nn.Module) -> bool:
    """Whether its weight says all that it does: it is not hooked, pruned, replaced or lazy."""
    return type(linear) is Linear and "weight" in linear._parameters and not is_hooked(linear)


def project(x: Tensor, linears: Sequence[nn.Module], shape: tuple[int, int]) -> Sequence[Tensor]:
    """Each layer's output as (N, *shape), from one matrix product if they are plain layers."""
    plain = all(map(is_plain, linears))
    if plain and (outputs := side_by_side(x, linears, shape)):
        return outputs
    few = are_few(x)
    if not plain or (len(linears) == 1 and few):
        return [linear(x).view(-1, *shape) for linear in linears]
    # Reading `_parameters` spares a slow lookup, which counts on one event.
    weights: list[Any] = [linear._parameters["weight"] for linear in linears]
    biases: list[Any] = [linear._parameters["bias"] for linear in linears]
    width = shape[0] * shape[1]
    biases = [weights[0].new_zeros(width) if bias is None else bias for bias in biases]
    if not few:
        return [rows.view(-1, *shape) for rows in large_linears(x, weights, biases)]
    fused = apply_linear(x, torch.cat(weights), torch.cat(biases))
    return fused.view(-1, len(linears), *shape).unbind(1)


def queries_keys_values(layer: MessagePassing, source: Tensor, target: Tensor) -> Sequence[Tensor]:
    """The three projections of an attention layer, each (N, heads, C)."""
    shape = layer.heads, layer.out_channels
    if source is target:
        return project(source, (layer.lin_query, layer.lin_key, layer.lin_value), shape)
    (query,) = project(target, (layer.lin_query,), shape)
    return query, *project(source, (layer.lin_key, layer.lin_value), shape)
