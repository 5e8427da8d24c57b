"""A segmenter as a function of one event's tensors."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from pyg_hep.export.guard import Guard
from pyg_hep.models import Segmenter
from pyg_hep.models.segmentation.points import Points
from pyg_hep.ops.checks import all_finite

__all__ = ["OneEvent"]

MAX_HITS = 20_000
"""Attention over voxels holds all their pairs at once."""

# So far apart that no pooling merges them.
_EXTRA_HITS = torch.tensor([[0.0, 0.0], [1e4, 1e4]])


class OneEvent(nn.Module):
    """Takes `pos` and `x` of each view, and gives class probabilities and prongs.

    A second event of two hits a view runs beside the real one. So no tensor is ever empty, which
    many ONNX operators leave undefined.
    """

    outputs = ("class_probability", "prong")

    def __init__(self, model: Segmenter) -> None:
        super().__init__()
        self.model = model
        self.guard = Guard(f"expected finite numbers, and at most {MAX_HITS} hits")
        self.inputs = [f"{view}_{name}" for view in model.views for name in ("pos", "x")]
        self.metadata = {"views": json.dumps(model.views), "classes": json.dumps(model.classes)}

    def example(self) -> tuple[tuple[Tensor, ...], Any]:
        """Inputs to trace, and which of their sizes may vary."""
        hits = [torch.export.Dim(f"hits_{n}") for n in range(len(self.model.views))]
        tensors = [torch.rand(9 + n, width) for n in range(len(hits)) for width in (2, 1)]
        return tuple(tensors), (tuple({0: dim} for dim in hits for _ in range(2)),)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        """A row a hit, view after view."""
        positions, values, groups = [], [], []
        for number, (pos, x) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            positions += [self.model.normalization.in_pixels(pos), _EXTRA_HITS]
            values += [x, torch.ones(2, 1)]
            groups += [torch.full((pos.size(0),), 2 * number), torch.full((2,), 2 * number + 1)]
        pos, value, group = map(torch.cat, (positions, values, groups))
        allowed = all_finite(torch.cat([pos, value], dim=1)) & ((1 - group % 2).sum() <= MAX_HITS)
        hits = Points(self.guard(pos, allowed), group, self.model.views, 2)
        probability, prong = self.model.segment_points(value, hits)
        real = (hits.event == 0).nonzero().squeeze(1)
        return probability.index_select(0, real), prong.index_select(0, real)
