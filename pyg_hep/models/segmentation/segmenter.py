"""The one segmenter, of which `hpst`, `hpst-paper` and `gat` are configs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from pyg_hep.data import with_event_attributes, with_hit_attributes
from pyg_hep.errors import InputError
from pyg_hep.geometry import DETECTORS, Detector, PixelMap
from pyg_hep.io.pixels import NOVA_SHAPE
from pyg_hep.models.segmentation.config import HybridConfig, SegmenterConfig
from pyg_hep.models.segmentation.event_head import EventEstimate, EventHead, EventOutput
from pyg_hep.models.segmentation.gat import ViewGAT
from pyg_hep.models.segmentation.hybrid import Hybrid
from pyg_hep.models.segmentation.linked_prongs import LinkedProngs
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points, join_views
from pyg_hep.models.segmentation.prongs import EmbeddedProngs, HitOutputs, Prongs, SlotProngs
from pyg_hep.models.segmentation.shapes import DIRECTION_CHANNELS, SHAPE_CHANNELS
from pyg_hep.models.segmentation.unet import UNet
from pyg_hep.nn import SegmentationHead, SegmentationOutput
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import require_finite
from pyg_hep.schema import (
    EVENT_TRUTH,
    NOISE_CLASS,
    NONE,
    NOVA_CLASSES,
    NOVA_VIEWS,
    PRONGLESS_CLASSES,
)

__all__ = ["Reconstruction", "Segmentation", "Segmenter"]


class Segmentation(NamedTuple):
    """The result for each hit. Rows come view after view, in the order of `Segmenter.views`."""

    class_probability: Tensor
    """(N, classes)."""
    prong: Tensor
    """(N,), counted from 0 in each event. Noise has -1."""


class Reconstruction(NamedTuple):
    """The results for hits, and for events if the model was trained with their truth."""

    hits: Segmentation
    events: EventEstimate | None


class Segmenter(nn.Module):
    """Gives each hit of a multi-view event a particle class and a prong.

    Every method takes one `HeteroData` or a `Batch`. Each view has `pos` (N, 2), raw `x` (N, 1),
    and each of the model's `features` (N,). An event's result depends neither on its batch nor on
    the order of its hits.

    Args:
        config: The backbone and the way of forming prongs.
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
        self.config, self.views, self.classes = config, tuple(views), tuple(classes)
        self.normalization, self.geometry = normalization or Normalization(), geometry or PixelMap()
        self.labels = labels
        if config.detector is not None and len(config.detector.view_axes) != len(self.views):
            raise InputError(
                f"segmenter.detector has {len(config.detector.view_axes)} views, "
                f"but the data has {', '.join(self.views)}"
            )
        self.backbone = self._new_backbone()
        width: int = self.backbone.out_channels  # type: ignore[assignment]
        self.prongs = _new_prongs(config, width)
        channels = self.prongs.head_channels + SHAPE_CHANNELS * config.prong_shapes
        channels += DIRECTION_CHANNELS * config.prong_directions
        self.head = SegmentationHead(width, len(classes), channels)
        self.event_head = EventHead(width, len(classes)) if config.event_head else None

    @property
    def features(self) -> tuple[str, ...]:
        """The names of what it needs of each hit, beside `pos` and `x`."""
        return tuple(self.normalization.features)

    @property
    def detector(self) -> Detector | None:
        """The config's, or else NOvA's if it was trained on NOvA's maps."""
        is_nova = (self.views, self.geometry) == (NOVA_VIEWS, NOVA_SHAPE.geometry)
        return self.config.detector or (DETECTORS["nova"] if is_nova else None)

    @property
    def sees_only_offsets(self) -> bool:
        """Whether its results are the same wherever an event lies, so that any map suits it."""
        return self.config.unet is None and self.config.gat is None

    def forward(self, data: HeteroData) -> SegmentationOutput:
        """The head's raw output, view after view."""
        return self.head(self.backbone(*self.inputs(data)))

    @torch.no_grad()
    def segment(self, data: HeteroData) -> Segmentation:
        """Class probabilities and prongs, view after view."""
        return self.segment_points(*self.inputs(data), whole_events=False).hits

    @torch.no_grad()
    def reconstruct(self, data: HeteroData) -> Reconstruction:
        """`segment`, and each event's vertex, class and energy."""
        return self.segment_points(*self.inputs(data))

    def annotate(self, data: HeteroData) -> HeteroData:
        """A copy of `data` whose views also have `class_probability` and `predicted_prong`.

        With event truth in training, it also has `predicted_vertex`, `event_class_probability` and
        `predicted_energy`. The events of a batch keep them all through `to_data_list`.
        """
        hits, events = self.reconstruct(data)
        data = with_hit_attributes(
            data, self.views, class_probability=hits.class_probability, predicted_prong=hits.prong
        )
        if events is None:
            return data
        return with_event_attributes(
            data,
            predicted_vertex=events.vertex,
            event_class_probability=events.class_probability,
            predicted_energy=events.energy,
        )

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
        outputs = self.hit_outputs(inputs, hits)
        segmentation = self.decide(outputs)
        if self.event_head is None or not whole_events:
            return Reconstruction(segmentation, None)
        events = self.event_head.estimate(self.event_output(outputs), hits)
        vertex = events.vertex * events.vertex.new_tensor(self.normalization.pixel)
        results = (
            values * torch.nan if name in self.normalization.unknown_truth else values
            for name, values in zip(EVENT_TRUTH, events._replace(vertex=vertex), strict=True)
        )
        return Reconstruction(segmentation, EventEstimate(*results))

    def hit_outputs(self, inputs: Tensor, hits: Points, *graph: Tensor) -> HitOutputs:
        """Run the backbone and the head."""
        features = self.backbone(inputs, hits, *graph)
        logits, others = self.head(features)
        prongs, shapes = others.tensor_split([self.prongs.head_channels], dim=1)
        value = self.normalization.typical(inputs).squeeze(1)
        return HitOutputs(hits, value, features, logits, prongs, shapes)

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
        if not torch.compiler.is_exporting() and len(prong) == 0:
            return Segmentation(probability, prong)
        doubt = self._probability_of(probability, *PRONGLESS_CLASSES)
        limit = self.config.noise_probability
        # The least doubtful hit always takes part, so that no step meets an empty table.
        rows = (doubt <= doubt.min().clamp(min=limit)).nonzero().squeeze(1)
        torch._check(rows.size(0) > 0)
        prong = prong.scatter(0, rows, self.prongs.assign(outputs.rows(rows)))
        return Segmentation(probability, prong.masked_fill(doubt > limit, NONE))

    def _probability_of(self, probability: Tensor, *names: str) -> Tensor:
        chosen = probability.new_tensor([name in names for name in self.classes])
        return (probability * chosen).sum(dim=1)

    def _new_backbone(self) -> nn.Module:
        config, views, scales = self.config, self.views, self.normalization
        if config.hybrid is not None:
            return Hybrid(config.hybrid, views, scales)
        if config.unet is not None:
            return UNet(config.unet, views, scales)
        if config.gat is not None:
            return ViewGAT(config.gat, views, scales)
        raise InputError("segmenter.retired is built only by load_model and train_model")


def _new_prongs(config: SegmenterConfig, width: int) -> Prongs:
    if config.prongs == "linked":
        voxel_size = (config.hybrid or HybridConfig()).sizes[0]
        return LinkedProngs(config.prong_channels, width, voxel_size)
    return (EmbeddedProngs if config.prongs == "embedding" else SlotProngs)(config.prong_channels)
