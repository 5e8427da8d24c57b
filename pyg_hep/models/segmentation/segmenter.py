"""The one segmenter, of which `hpst`, `hpst-paper` and `gat` are configs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from pyg_hep.data import with_event_attributes, with_hit_attributes
from pyg_hep.errors import InputError
from pyg_hep.geometry import DETECTORS, Detector, PixelMap
from pyg_hep.io.formats.pixel_maps import NOVA_SHAPE
from pyg_hep.models.segmentation.backbone import Backbone
from pyg_hep.models.segmentation.config import SegmenterConfig
from pyg_hep.models.segmentation.event_head import EventHead, EventOutput
from pyg_hep.models.segmentation.head import HEADS, Head
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.outputs import (
    EventEstimate,
    HitOutputs,
    Reconstruction,
    Segmentation,
)
from pyg_hep.models.segmentation.points import Points, join_views
from pyg_hep.models.segmentation.prong_finders import PRONG_FINDERS
from pyg_hep.models.segmentation.side_tasks import DIRECTION_CHANNELS, SHAPE_CHANNELS
from pyg_hep.nn import SegmentationHead, SegmentationOutput
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import assume, require_finite
from pyg_hep.schema import (
    EVENT_TRUTH,
    NOISE_CLASS,
    NONE,
    NOVA_CLASSES,
    NOVA_VIEWS,
    PRONGLESS_CLASSES,
)

__all__ = ["Segmenter"]


class Segmenter(nn.Module):
    """Gives each hit of a multi-view event a particle class and a prong.

    Every method takes one `HeteroData` or a `Batch`. Each view has `pos` (N, 2), raw `x` (N, 1),
    and each of the model's `features` (N,). An event's result depends neither on its batch nor on
    the order of its hits.

    Args:
        config: The backbone, any extra heads, and the way of forming prongs.
        views: The node types.
        classes: The class names, in the order of the labels `y`.
        normalization: Scales of the training data, and of its further features.
        geometry: The size of its views, if that is known.
        labels: The option `classes` of its training data, if that had one.
    """

    def __init__(
        self,
        config: SegmenterConfig,
        views: Sequence[str] = NOVA_VIEWS,
        classes: Sequence[str] = NOVA_CLASSES,
        normalization: Normalization | None = None,
        geometry: PixelMap | None = None,
        labels: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.views = tuple(views)
        self.classes = tuple(classes)
        self.normalization = normalization or Normalization()
        self.geometry = geometry or PixelMap()
        self.labels = labels
        if config.detector is not None and len(config.detector.view_axes) != len(self.views):
            raise InputError(
                f"segmenter.detector has {len(config.detector.view_axes)} views, "
                f"but the data has {', '.join(self.views)}"
            )
        self.backbone: Backbone = config.design_class(
            config.design_config, self.views, self.normalization
        )
        width = self.backbone.out_channels
        self.prongs = PRONG_FINDERS[config.prongs](config.prong_channels, self.backbone)
        channels = self.prongs.head_channels + SHAPE_CHANNELS * config.prong_shapes
        channels += DIRECTION_CHANNELS * config.prong_directions
        self.head = SegmentationHead(width, len(classes), channels)
        self.event_head = EventHead(width, len(classes)) if config.event_head else None
        self.heads = nn.ModuleDict(
            {name: HEADS[name](section, width) for name, section in config.heads.items()}
        )

    @property
    def extra_heads(self) -> dict[str, Head]:
        """The user's own, by name."""
        return cast(dict[str, Head], dict(self.heads))

    @property
    def features(self) -> tuple[str, ...]:
        """The names of what it needs of each hit, beside `pos` and `x`."""
        return tuple(self.normalization.features)

    @property
    def detector(self) -> Detector | None:
        """The config's, or else NOvA's if it was trained on NOvA's maps."""
        is_nova = (self.views, self.geometry) == (NOVA_VIEWS, NOVA_SHAPE.geometry)
        return self.config.detector or (DETECTORS["nova"] if is_nova else None)

    def forward(self, data: HeteroData) -> SegmentationOutput:
        """The head's raw output, view after view."""
        return self.head(self.backbone(*self.inputs(data)))

    @torch.no_grad()
    def segment(self, data: HeteroData) -> Segmentation:
        """Class probabilities and prongs, view after view."""
        return self.segment_points(*self.inputs(data), whole_events=False).hits

    @torch.no_grad()
    def reconstruct(self, data: HeteroData) -> Reconstruction:
        """`segment`, and each event's vertex, class and energy, and any extra head's result."""
        return self.segment_points(*self.inputs(data))

    def annotate(self, data: HeteroData) -> HeteroData:
        """A copy of `data` whose views also have `class_probability` and `predicted_prong`.

        With event truth in training, it also has `predicted_vertex`, `event_class_probability` and
        `predicted_energy`. An extra head adds `head_NAME`. The events of a batch keep them all
        through `to_data_list`.
        """
        hits, events, heads = self.reconstruct(data)
        added: dict[str, dict[str, Tensor]] = {
            "hit": {"class_probability": hits.class_probability, "predicted_prong": hits.prong},
            "event": {},
        }
        if events is not None:
            added["event"]["predicted_vertex"] = events.vertex
            added["event"]["event_class_probability"] = events.class_probability
            added["event"]["predicted_energy"] = events.energy
        for name, head in self.extra_heads.items():
            added[head.per][f"head_{name}"] = heads[name]
        data = with_hit_attributes(data, self.views, **added["hit"])
        return with_event_attributes(data, **added["event"]) if added["event"] else data

    def inputs(self, data: HeteroData) -> tuple[Tensor, Points]:
        """Each hit's value and further features (N, 1 + F), and its place in pixels."""
        hits = Points.from_data(data, self.views, self.head.output.weight)
        columns = [join_views(data, self.views, "x").to(hits.pos)]
        for name in self.features:
            if any(
                name not in data[v] or data[v][name].numel() != len(data[v].x) for v in self.views
            ):
                raise InputError(f"the model needs a number {name} for each hit of every view")
            columns.append(join_views(data, self.views, name).to(hits.pos).reshape(-1, 1))
        for name, column in zip(("value", *self.features), columns, strict=True):
            require_finite(column, hits.event, name)
        require_finite(hits.pos, hits.event, "position")
        return torch.cat(columns, dim=1), replace(hits, pos=self.normalization.in_pixels(hits.pos))

    def segment_points(
        self, inputs: Tensor, hits: Points, whole_events: bool = True
    ) -> Reconstruction:
        """`reconstruct`, on what `inputs` gives."""
        return self.backbone.reconstruct(hits, partial(self._run, inputs, whole_events))

    def hit_outputs(self, inputs: Tensor, hits: Points) -> HitOutputs:
        """Run the backbone and the segmentation head."""
        features = self.backbone(inputs, hits)
        class_logits, others = self.head(features)
        prong_features, side_tasks = others.tensor_split([self.prongs.head_channels], dim=1)
        value = self.normalization.typical(inputs).squeeze(1)
        return HitOutputs(hits, value, features, class_logits, prong_features, side_tasks)

    def event_output(self, outputs: HitOutputs) -> EventOutput:
        """Run the event head."""
        assert self.event_head is not None
        probability = at_least_float32(outputs.class_logits).softmax(dim=1)
        signal = 1 - self._probability_of(probability, NOISE_CLASS)
        return self.event_head(outputs.features, probability, signal, outputs.value, outputs.hits)

    def decide(self, outputs: HitOutputs) -> Segmentation:
        """Form prongs. A hit that is probably background, or diffuse, gets none."""
        probability = at_least_float32(outputs.class_logits).softmax(dim=1)
        require_finite(probability, outputs.hits.event, "class probability")
        prong = torch.full_like(outputs.hits.event, NONE)
        if prong.numel() == 0:
            return Segmentation(probability, prong)
        doubt = self._probability_of(probability, *PRONGLESS_CLASSES)
        limit = self.config.noise_probability
        # The least doubtful hit always takes part, so that no step meets an empty table.
        rows = (doubt <= doubt.min().clamp(min=limit)).nonzero().squeeze(1)
        assume(rows.size(0) > 0)
        prong = prong.scatter(0, rows, self.prongs.assign(outputs.rows(rows)))
        return Segmentation(probability, prong.masked_fill(doubt > limit, NONE))

    def _probability_of(self, probability: Tensor, *names: str) -> Tensor:
        chosen = probability.new_tensor([name in names for name in self.classes])
        return (probability * chosen).sum(dim=1)

    def _run(self, inputs: Tensor, whole_events: bool, hits: Points) -> Reconstruction:
        outputs = self.hit_outputs(inputs, hits)
        heads = {name: head.result(head(outputs)) for name, head in self.extra_heads.items()}
        events = self._estimate_events(outputs) if whole_events else None
        return Reconstruction(self.decide(outputs), events, heads)

    def _estimate_events(self, outputs: HitOutputs) -> EventEstimate | None:
        if self.event_head is None:
            return None
        events = self.event_head.estimate(self.event_output(outputs), outputs.hits)
        vertex = events.vertex * events.vertex.new_tensor(self.normalization.pixel)
        results = (
            values * torch.nan if name in self.normalization.unknown_truth else values
            for name, values in zip(EVENT_TRUTH, events._replace(vertex=vertex), strict=True)
        )
        return EventEstimate(*results)
