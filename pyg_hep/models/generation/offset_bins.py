"""Bins for a cell's offset from the middle of its shower, along x or y.

Nearly every hit lies within a few cells of the middle, so small offsets each have a bin of their
own. Far offsets are rare, and share bins that widen with distance.
"""

import math

import torch
from torch import Tensor, nn

__all__ = ["OffsetBins"]

_LARGEST_EXACT_OFFSET = 8
_GROWTH = 1.3


class OffsetBins(nn.Module):
    """The bins that cover the offsets from `-reach` to `reach` cells. It has no weights."""

    first: Tensor
    """The least offset in each bin."""
    last: Tensor
    """The greatest offset in each bin."""

    def __init__(self, reach: int) -> None:
        super().__init__()
        positive_starts = list(range(1, _LARGEST_EXACT_OFFSET + 2))
        while positive_starts[-1] <= reach:
            positive_starts.append(math.ceil(positive_starts[-1] * _GROWTH))
        mirrored_starts = [1 - start for start in reversed(positive_starts)]
        edges = torch.tensor(mirrored_starts + positive_starts)
        self.count = len(edges) - 1
        self.register_buffer("first", edges[:-1], persistent=False)
        self.register_buffer("last", edges[1:] - 1, persistent=False)

    def bin_of(self, offset: Tensor) -> Tensor:
        """The bin that holds each offset."""
        return torch.bucketize(offset, self.last)
