"""Attention over all pairs of each set, with no edge list and little padding."""

from typing import NamedTuple

import torch
from torch import Tensor

__all__ = ["SetLayout", "set_attention", "set_pairs"]

# A bucket's fixed cost, in attended pairs. A new one opens when padding would waste more.
_PAIRS_PER_BUCKET = 20_000


class SetLayout(NamedTuple):
    """Sets of similar size, padded together in buckets. Layers on the same sets can share it."""

    members: Tensor
    """The node in each padded slot, bucket after bucket."""
    masks: list[Tensor]
    """For each bucket, which of its (sets, size) slots are real."""
    slots: Tensor
    """The slot of each node."""

    @classmethod
    def from_batch(cls, batch: Tensor) -> "SetLayout":
        """Lay out the sets that `batch` numbers. Nodes may come in any order."""
        order, starts, counts = _group(batch)
        counts, largest_first = counts.sort(descending=True)
        starts, sizes = starts[largest_first], counts.tolist()
        members, masks = [order[:0]], []
        for first, last in _buckets(sizes):
            slot = torch.arange(sizes[first], device=batch.device)
            masks.append(slot < counts[first:last, None])
            members.append(order[starts[first:last, None] + slot * masks[-1]].flatten())
        padded = torch.cat(members)
        slots = torch.empty_like(order)
        if masks:
            real = torch.cat([mask.flatten() for mask in masks]).nonzero().squeeze(1)
            slots[padded[real]] = real
        return cls(padded, masks, slots)


def set_attention(query: Tensor, key: Tensor, value: Tensor, layout: SetLayout) -> Tensor:
    """Scaled dot-product attention of each node over its whole set. Tensors are (N, H, C)."""
    if not layout.masks:
        return query + key + value  # empty, but every projection gets a gradient
    lengths = [mask.numel() for mask in layout.masks]
    padded = [t.index_select(0, layout.members).split(lengths) for t in (query, key, value)]
    outputs = []
    for mask, *bucket in zip(layout.masks, *padded, strict=True):
        q, k, v = (tensor.unflatten(0, mask.shape).transpose(1, 2) for tensor in bucket)
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        outputs.append(out.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, layout.slots)


def set_pairs(batch: Tensor) -> Tensor:
    """The `edge_index` of all ordered pairs within each set, loops included."""
    order, starts, counts = _group(batch)
    degree, first = counts.repeat_interleave(counts), starts.repeat_interleave(counts)
    target = torch.repeat_interleave(degree)
    rank = torch.arange(len(target), device=batch.device) - (degree.cumsum(0) - degree)[target]
    return order[torch.stack([first[target] + rank, target])]


def _group(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes sorted by set, and where each set starts among them, and its size."""
    sets, order = batch.sort(stable=True)
    counts = sets.unique_consecutive(return_counts=True)[1]
    return order, counts.cumsum(0) - counts, counts


def _buckets(sizes: list[int]) -> list[tuple[int, int]]:
    """Cut falling sizes into runs that are padded to their first."""
    cuts, wasted = [0], 0
    for index, size in enumerate(sizes):
        wasted += sizes[cuts[-1]] ** 2 - size**2
        if wasted > _PAIRS_PER_BUCKET:
            cuts.append(index)
            wasted = 0
    return list(zip(cuts, [*cuts[1:], len(sizes)], strict=True)) if sizes else []
