"""Groups sets of similar size into buckets, so that little is wasted in padding them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyg_hep.ops.backend import as_array

__all__ = ["Buckets", "plan_buckets"]

# A bucket's fixed cost, in attended pairs. A new one opens when padding would waste more.
_PAIRS_PER_BUCKET = {"cpu": 20_000, "cuda": 6_000_000}


class _Shape(NamedTuple):
    """A bucket's number of sets, and its slots per set for targets and for sources."""

    sets: int
    targets: int
    sources: int


class Buckets(NamedTuple):
    """Where each node lies once the sets are padded."""

    shapes: list[_Shape]
    targets: Tensor
    """The node in each padded slot, bucket after bucket."""
    sources: Tensor
    real: Tensor
    """Which source slots are not padding."""
    slots: Tensor
    """The slot of each target. One with no source has the slot after the last."""


class _Sets(NamedTuple):
    """The targets, or the sources, of some sets."""

    nodes: NDArray
    """All nodes, sorted by set."""
    number: NDArray
    start: NDArray
    """Where each set starts among `nodes`."""
    size: NDArray

    @classmethod
    def from_batch(cls, batch: NDArray) -> _Sets:
        nodes = np.argsort(batch, kind="stable")
        numbers = batch[nodes]
        start = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1))
        return cls(nodes, numbers[start], start, np.diff(start, append=len(nodes)))

    def select(self, chosen: NDArray) -> _Sets:
        return _Sets(self.nodes, self.number[chosen], self.start[chosen], self.size[chosen])

    def padded(self, cuts: list[int]) -> tuple[list[int], NDArray, NDArray]:
        """Each bucket's slots per set, the node in each slot, and which slots are real."""
        bucket_width = np.maximum.reduceat(self.size, cuts[:-1]) if len(self.size) else self.size
        width = np.repeat(bucket_width, np.diff(cuts))
        first_slot = width.cumsum() - width
        place = np.arange(width.sum()) - np.repeat(first_slot, width)
        real = place < np.repeat(self.size, width)
        return bucket_width.tolist(), self.nodes[np.repeat(self.start, width) + place * real], real


def plan_buckets(batch: Tensor, source_batch: Tensor) -> Buckets | None:
    """The buckets, or None if there is just one set. The host plans them, so a GPU waits once."""
    if len(batch) == 0 or len(source_batch) == 0:
        return None
    same_nodes = source_batch is batch
    with torch._C._DisableFuncTorch():  # its wrapped tensors have no array
        numbers = as_array(torch.cat([batch] if same_nodes else [batch, source_batch]))
    if (numbers == numbers[0]).all():
        return None
    targets = _Sets.from_batch(numbers[: len(batch)])
    sources = targets if same_nodes else _Sets.from_batch(numbers[len(batch) :])

    # Only sets with both targets and sources have pairs. Those with the most come first.
    shared = np.intersect1d(targets.number, sources.number, assume_unique=True)
    in_targets = np.searchsorted(targets.number, shared)
    in_sources = np.searchsorted(sources.number, shared)
    by_pairs = np.argsort(-targets.size[in_targets] * sources.size[in_sources], kind="stable")
    targets = targets.select(in_targets[by_pairs])
    sources = sources.select(in_sources[by_pairs])

    cuts = _cut(targets.size, sources.size, _PAIRS_PER_BUCKET["cpu" if batch.is_cpu else "cuda"])
    padded_targets = targets.padded(cuts)
    padded_sources = padded_targets if same_nodes else sources.padded(cuts)
    target_widths, target_nodes, is_target = padded_targets
    source_widths, source_nodes, is_source = padded_sources
    slots = np.full(len(batch), len(target_nodes))
    slots[target_nodes[is_target]] = np.flatnonzero(is_target)

    shapes = list(map(_Shape, np.diff(cuts).tolist(), target_widths, source_widths, strict=True))
    arrays = (target_nodes, source_nodes, is_source, slots)
    tensors = [torch.from_numpy(array).to(batch.device, non_blocking=True) for array in arrays]
    return Buckets(shapes, *tensors)


def _cut(targets: NDArray, sources: NDArray, most_wasted: int) -> list[int]:
    """The first set of each bucket, and then the number of sets, from the sizes of the sets."""
    cuts = [0]
    while cuts[-1] < len(targets):
        first = cuts[-1]
        # What the bucket would hold if it ended at each of the remaining sets.
        sets = np.arange(1, len(targets) - first + 1)
        most_targets = np.maximum.accumulate(targets[first:])
        most_sources = np.maximum.accumulate(sources[first:])
        real_pairs = (targets[first:] * sources[first:]).cumsum()
        wasted = sets * most_targets * most_sources - real_pairs
        cuts.append(first + int((wasted <= most_wasted).sum()))
    return cuts
