"""Attention over all pairs of each set, with little padding."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pyg_hep.ops.attention import neighbor_attention
from pyg_hep.ops.backend import (
    gradients_of,
    is_plain_backward,
    is_transformed,
    kernel_op,
    use_kernel,
)
from pyg_hep.ops.buckets import Buckets, plan_buckets
from pyg_hep.ops.linear import in_cpu_autocast
from pyg_hep.translatable import translatable

__all__ = ["SetLayout", "set_attention", "set_pairs"]

_SMALL_SET = 40


class SetLayout(NamedTuple):
    """Sets of similar size, padded together in buckets. Layers on the same sets can share it."""

    batch: Tensor
    source_batch: Tensor
    padding: Buckets | None
    """None if there is just one set, or while a graph is being traced."""

    @classmethod
    def from_batch(cls, batch: Tensor, source_batch: Tensor | None = None) -> SetLayout:
        """Lay out the sets that `batch` numbers, in any order. Sources may be other nodes."""
        source_batch = batch if source_batch is None else source_batch
        traced = torch.compiler.is_compiling()
        padding = None if traced else plan_buckets(batch, source_batch)
        return cls(batch, source_batch, padding)


def set_attention(query: Tensor, key: Tensor, value: Tensor, layout: SetLayout | None) -> Tensor:
    """Scaled dot-product attention of each node over its whole set. Tensors are (N, H, C).

    Without a `layout`, all nodes are one set. A target with no source gets zeros.
    """
    if layout is not None and torch.compiler.is_compiling():
        return attend_by_batch(query, key, value, layout.batch, layout.source_batch)
    if layout is not None and use_kernel(query) and _are_small(layout):
        return neighbor_attention(query, key, value, set_pairs(layout.batch, layout.source_batch))
    return _in_buckets(query, key, value, layout, by_formula=is_transformed())


def _are_small(layout: SetLayout) -> bool:
    """Whether there are several sets, so small that it is faster to list their pairs."""
    if layout.padding is None:
        return False
    pairs = sum(shape.sets * shape.targets * shape.sources for shape in layout.padding.shapes)
    return pairs <= _SMALL_SET * len(layout.batch)


def _in_buckets(
    query: Tensor, key: Tensor, value: Tensor, layout: SetLayout | None, by_formula: bool
) -> Tensor:
    if layout is None or layout.padding is None:
        return attend(query[None], key[None], value[None], None, by_formula)
    buckets = layout.padding
    target_slots = [shape.sets * shape.targets for shape in buckets.shapes]
    source_slots = [shape.sets * shape.sources for shape in buckets.shapes]
    queries = query.index_select(0, buckets.targets).split(target_slots)
    keys = key.index_select(0, buckets.sources).split(source_slots)
    values = value.index_select(0, buckets.sources).split(source_slots)
    masks = buckets.real.split(source_slots)
    outputs = []
    for shape, q, k, v, mask in zip(buckets.shapes, queries, keys, values, masks, strict=True):
        q = q.unflatten(0, (shape.sets, shape.targets))
        k = k.unflatten(0, (shape.sets, shape.sources))
        v = v.unflatten(0, (shape.sets, shape.sources))
        outputs.append(attend(q, k, v, mask.view(shape.sets, 1, 1, -1), by_formula))
    outputs.append(query.new_zeros(1, *query.shape[1:]))  # for the targets with no source
    return torch.cat(outputs).index_select(0, buckets.slots)


def set_pairs(batch: Tensor, source_batch: Tensor | None = None) -> Tensor:
    """The `edge_index` of all ordered pairs within each set, loops included."""
    source_batch = batch if source_batch is None else source_batch
    sets, order = source_batch.sort(stable=True)
    first_source = torch.searchsorted(sets, batch.contiguous())
    degree = torch.searchsorted(sets, batch.contiguous(), right=True) - first_source
    first_pair = degree.cumsum(0) - degree
    target = torch.repeat_interleave(degree)
    rank = torch.arange(target.size(0), device=batch.device) - first_pair[target]
    return torch.stack([order[first_source[target] + rank], target])


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, by_formula: bool = False
) -> Tensor:
    """Attention within padded sets, from tensors (sets, slots, H, C) to (sets * slots, H, C)."""
    if in_cpu_autocast(query):  # there the backward pass is many times slower than in float32
        with torch.autocast("cpu", enabled=False):
            out = attend(query.float(), key.float(), value.float(), mask, by_formula)
        return out.to(value.dtype)
    query = query.transpose(1, 2)
    key = key.transpose(1, 2)
    value = value.transpose(1, 2)
    attention = _by_formula if by_formula else scaled_dot_product_attention
    out = attention(query, key, value, mask)
    if out.requires_grad and not (torch.compiler.is_compiling() or is_transformed()):
        out = _AnyOrder.apply(out, query, key, value, mask)
    return out.transpose(1, 2).flatten(0, 1)


def _by_formula(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(query, key, value, mask)


class _AnyOrder(torch.autograd.Function):
    """Torch's fused attention has only first derivatives. For any others, this goes around it."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, *inputs: Any) -> Tensor:
        ctx.save_for_backward(*inputs)
        return out.view_as(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if is_plain_backward(grad):
            return grad, None, None, None, None
        *inputs, mask = ctx.saved_tensors
        return None, *gradients_of(partial(_by_formula, mask=mask), inputs, grad), None


@translatable
def attend_by_batch(
    query: Tensor, key: Tensor, value: Tensor, batch: Tensor, source_batch: Tensor
) -> Tensor:
    """The buckets depend on the data, so `torch.compile` sees one op, which plans them itself."""
    return _forward_op(query, key, value, batch, source_batch)


def _forward(
    query: Tensor, key: Tensor, value: Tensor, batch: Tensor, source_batch: Tensor
) -> Tensor:
    layout = SetLayout.from_batch(batch, source_batch)
    return set_attention(query, key, value, layout).contiguous()


def _fake_forward(query: Tensor, *_: Tensor) -> Tensor:
    return query.new_empty(query.shape)


def _backward(grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    """It computes the attention again."""
    query, key, value, batch, source_batch = saved
    layout = SetLayout.from_batch(batch, source_batch)
    attention = partial(_in_buckets, layout=layout, by_formula=False)
    pull_back = torch.func.vjp(attention, query, key, value)[1]
    return [gradient.contiguous() for gradient in pull_back(grad)]


def _fake_backward(_grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    return [rows.new_empty(rows.shape) for rows in saved[:3]]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward_op(grad, list(ctx.saved_tensors)), None, None


_forward_op = kernel_op("set_attention", _forward, _fake_forward, _save, _differentiate)
_backward_op = kernel_op("set_attention_backward", _backward, _fake_backward)
