"""Attention over all pairs of each set, with no edge list and little padding."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pyg_hep.ops.backend import as_array, gradients_of, is_plain_backward, is_transformed, kernel_op
from pyg_hep.ops.linear import in_cpu_autocast

__all__ = ["SetLayout", "set_attention", "set_pairs"]

# A bucket's fixed cost, in attended pairs. A new one opens when padding would waste more.
_PAIRS_PER_BUCKET = {"cpu": 20_000, "cuda": 6_000_000}


class _Padding(NamedTuple):
    shapes: list[tuple[int, int, int]]
    """Each bucket's sets, and its slots a set for targets and for sources."""
    targets: Tensor
    """The node in each padded slot, bucket after bucket."""
    sources: Tensor
    real: Tensor
    """Which source slots are not padding."""
    slots: Tensor
    """The slot of each target. One with no source has the slot after the last."""


class SetLayout(NamedTuple):
    """Sets of similar size, padded together in buckets. Layers on the same sets can share it."""

    batch: Tensor
    source_batch: Tensor
    padding: _Padding | None
    """None if there is just one set, or while a graph is being traced."""

    @classmethod
    def from_batch(cls, batch: Tensor, source_batch: Tensor | None = None) -> "SetLayout":
        """Lay out the sets that `batch` numbers, in any order. Sources may be other nodes."""
        source_batch = batch if source_batch is None else source_batch
        traced = torch.compiler.is_compiling()
        return cls(batch, source_batch, None if traced else _pad(batch, source_batch))


def set_attention(query: Tensor, key: Tensor, value: Tensor, layout: SetLayout | None) -> Tensor:
    """Scaled dot-product attention of each node over its whole set. Tensors are (N, H, C).

    Without a `layout`, all nodes are one set. A target with no source gets zeros.
    """
    if layout is not None and torch.compiler.is_exporting():
        torch._check(query.size(0) > 0)
        return _attend(
            query[None], key[None], value[None], layout.batch[:, None] == layout.source_batch
        )
    if layout is not None and torch.compiler.is_compiling():
        return _untraced_op(query, key, value, layout.batch, layout.source_batch)
    by_formula = not torch.compiler.is_compiling() and is_transformed()
    return _in_buckets(query, key, value, layout, by_formula)


def _in_buckets(
    query: Tensor, key: Tensor, value: Tensor, layout: SetLayout | None, by_formula: bool
) -> Tensor:
    if layout is None or layout.padding is None:
        return _attend(query[None], key[None], value[None], None, by_formula)
    shapes, targets, sources, real, slots = layout.padding
    queries = query.index_select(0, targets).split([n * size for n, size, _ in shapes])
    lengths = [n * size for n, _, size in shapes]
    keys, values = (rows.index_select(0, sources).split(lengths) for rows in (key, value))
    outputs = []
    for (sets, *_), mask, *bucket in zip(
        shapes, real.split(lengths), queries, keys, values, strict=True
    ):
        q, k, v = (rows.unflatten(0, (sets, -1)) for rows in bucket)
        outputs.append(_attend(q, k, v, mask.view(sets, 1, 1, -1), by_formula))
    outputs.append(query.new_zeros(1, *query.shape[1:]))
    return torch.cat(outputs).index_select(0, slots)


def set_pairs(batch: Tensor, source_batch: Tensor | None = None) -> Tensor:
    """The `edge_index` of all ordered pairs within each set, loops included."""
    sets, order = (batch if source_batch is None else source_batch).sort(stable=True)
    first = torch.searchsorted(sets, batch.contiguous())
    degree = torch.searchsorted(sets, batch.contiguous(), right=True) - first
    target = torch.repeat_interleave(degree)
    rank = torch.arange(target.size(0), device=batch.device) - (degree.cumsum(0) - degree)[target]
    return torch.stack([order[first[target] + rank], target])


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, by_formula: bool = False
) -> Tensor:
    """From tensors (sets, slots, H, C) to (sets * slots, H, C)."""
    if in_cpu_autocast(query):  # there the backward pass is many times slower than in float32
        with torch.autocast("cpu", enabled=False):
            return _attend(query.float(), key.float(), value.float(), mask, by_formula).to(
                value.dtype
            )
    q, k, v = (rows.transpose(1, 2) for rows in (query, key, value))
    out = (_by_formula if by_formula else scaled_dot_product_attention)(q, k, v, mask)
    if out.requires_grad and not (torch.compiler.is_compiling() or is_transformed()):
        out = _AnyOrder.apply(out, q, k, v, mask)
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


def _pad(batch: Tensor, source_batch: Tensor) -> _Padding | None:
    """The host plans the buckets, so a GPU waits once."""
    sides = [batch] if source_batch is batch else [batch, source_batch]
    with torch._C._DisableFuncTorch():  # its wrapped tensors have no array
        numbers = np.split(as_array(torch.cat(sides)), [len(batch)])[: len(sides)]
    groups = [_group(own) for own in numbers]
    sets = np.intersect1d(groups[0][0], groups[-1][0], assume_unique=True)
    if all(len(group[0]) == 1 == len(sets) for group in groups) or not all(map(len, numbers)):
        return None
    # For each side, the start and the size of every set that is on both.
    spans = np.stack([group[2][:, np.searchsorted(group[0], sets)] for group in groups])
    spans = spans[:, :, np.argsort(-spans[0, 1] * spans[-1, 1], kind="stable")]
    sizes = spans[[0, -1], 1]
    cuts = _cut(sizes, _PAIRS_PER_BUCKET["cpu" if batch.is_cpu else "cuda"])
    widths = np.maximum.reduceat(sizes, cuts[:-1], axis=1) if len(sets) else sizes
    members, real = [], []
    for (_, order, _), (start, size), width in zip(groups, spans, widths, strict=False):
        padded = np.repeat(width, np.diff(cuts))
        place = np.arange(padded.sum()) - np.repeat(padded.cumsum() - padded, padded)
        real.append(place < np.repeat(size, padded))
        members.append(order[np.repeat(start, padded) + place * real[-1]])
    slots = np.full(len(batch), len(members[0]))
    slots[members[0][real[0]]] = np.flatnonzero(real[0])
    arrays = members[0], members[-1], real[-1], slots
    shapes = list(zip(np.diff(cuts).tolist(), *widths.tolist(), strict=True))
    return _Padding(
        shapes, *(torch.from_numpy(a).to(batch.device, non_blocking=True) for a in arrays)
    )


def _group(numbers: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The sets, the nodes sorted by set, and rows of each set's start among them and its size."""
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=numbers[order[:1]] - 1))
    return numbers[order[starts]], order, np.stack([starts, np.diff(starts, append=len(order))])


def _cut(sizes: NDArray, most_wasted: int) -> list[int]:
    """Cut sets of falling (targets, sources) into buckets."""
    cuts = [0]
    while cuts[-1] < sizes.shape[1]:
        rest = sizes[:, cuts[-1] :]
        padded = np.maximum.accumulate(rest, axis=1).prod(axis=0) * np.arange(1, rest.shape[1] + 1)
        cuts.append(cuts[-1] + int((padded - rest.prod(axis=0).cumsum() <= most_wasted).sum()))
    return cuts


# The buckets depend on the data, so `torch.compile` sees one op. Its backward pass starts anew.
def _untraced(
    query: Tensor, key: Tensor, value: Tensor, batch: Tensor, source_batch: Tensor
) -> Tensor:
    return set_attention(query, key, value, SetLayout.from_batch(batch, source_batch)).contiguous()


def _untraced_backward(grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    layout = SetLayout.from_batch(*saved[3:])
    pull_back = torch.func.vjp(partial(_in_buckets, layout=layout, by_formula=False), *saved[:3])[1]
    return [gradient.contiguous() for gradient in pull_back(grad)]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_untraced_backward_op(grad, list(ctx.saved_tensors)), None, None


_untraced_op = kernel_op(
    "set_attention",
    _untraced,
    lambda query, *_: query.new_empty(query.shape),
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    _differentiate,
)
_untraced_backward_op = kernel_op(
    "set_attention_backward",
    _untraced_backward,
    lambda _, saved: [rows.new_empty(rows.shape) for rows in saved[:3]],
)
