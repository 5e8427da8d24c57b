"""A segmenter as a function of one event's tensors."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from pyg_hep.errors import InputError
from pyg_hep.export.guard import Guard
from pyg_hep.models import Segmenter
from pyg_hep.models.segmentation.points import Points
from pyg_hep.ops.checks import all_finite
from pyg_hep.schema import EVENT_CLASSES

__all__ = ["OneEvent"]

MAX_HITS = 20_000
"""Attention over voxels holds all their pairs at once."""

# So far apart that no pooling merges them.
_EXTRA_HITS = torch.tensor([[0.0, 0.0], [1e4, 1e4]])


class OneEvent(nn.Module):
    """Takes `pos` and `x` of each view, and gives class probabilities and prongs.

    The columns of `x` are the value, and then the model's features.
    A second event of two hits per view runs beside the real one. So no tensor is ever empty, which
    many ONNX operators leave undefined.
    """

    def __init__(self, model: Segmenter, whole_events: bool) -> None:
        super().__init__()
        if not model.backbone.traceable:
            raise InputError(f"the backbone {model.backbone.name} says that it cannot be exported")
        self.model = model
        self.whole_events = whole_events
        self.columns = 1 + len(model.features)
        self.outputs = ["class_probability", "prong"]
        self.in_pixels = bool(model.normalization.whole_positions)
        message = f"expected finite numbers, and at most {MAX_HITS} hits"
        self.guard = Guard(message + ", at whole positions" * self.in_pixels)
        self.inputs = [f"{view}_{name}" for view in model.views for name in ("pos", "x")]
        names = {"views": model.views, "classes": model.classes, "features": model.features}
        if whole_events:
            self.outputs += "vertex", "event_class_probability", "energy"
            names["event_classes"] = EVENT_CLASSES
        self.outputs += [f"head_{name}" for name in model.heads]
        self.metadata = {key: json.dumps(own) for key, own in names.items()}

    def example(self) -> tuple[tuple[Tensor, ...], Any]:
        """Inputs to trace, and which of their sizes may vary."""
        hits = [torch.export.Dim(f"hits_{n}") for n in range(len(self.model.views))]
        tensors = [
            torch.rand(9 + n, width) for n in range(len(hits)) for width in (2, self.columns)
        ]
        return tuple(tensors), (tuple({0: dim} for dim in hits for _ in range(2)),)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """One row per hit, view after view."""
        positions = []
        values = []
        groups = []
        for number, (pos, x) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            positions += [self.model.normalization.in_pixels(pos), _EXTRA_HITS]
            values += [x, torch.ones(2, self.columns)]
            groups += [torch.full((pos.size(0),), 2 * number), torch.full((2,), 2 * number + 1)]
        pos, value, group = map(torch.cat, (positions, values, groups))
        allowed = all_finite(torch.cat([pos, value], dim=1)) & ((1 - group % 2).sum() <= MAX_HITS)
        if self.in_pixels:
            given = torch.cat(tensors[::2])
            allowed = allowed & ((given - given.round()).abs().sum() == 0)
        hits = Points(self.guard(pos, allowed), group, self.model.views, 2)
        found = self.model.segment_points(value, hits, self.whole_events)
        real = (hits.event == 0).nonzero().squeeze(1)
        by_hit = (rows.index_select(0, real) for rows in found.hits)
        heads = (
            rows.index_select(0, real) if self.model.extra_heads[name].per == "hit" else rows[0]
            for name, rows in found.heads.items()
        )
        return *by_hit, *(rows[0] for rows in found.events or ()), *heads
