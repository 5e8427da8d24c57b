"""The one segmenter, of which `hpst`, `hpst-paper` and `gat` are configs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from pyg_hep.data import with_hit_attributes
from pyg_hep.geometry import PixelMap
from pyg_hep.models.segmentation.config import SegmenterConfig
from pyg_hep.models.segmentation.gat import ViewGAT
from pyg_hep.models.segmentation.hybrid import Hybrid
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points, join_views
from pyg_hep.models.segmentation.prongs import EmbeddedProngs, SlotProngs
from pyg_hep.models.segmentation.shapes import SHAPE_CHANNELS
from pyg_hep.models.segmentation.slices import cut_into_slices
from pyg_hep.models.segmentation.unet import UNet
from pyg_hep.nn import SegmentationHead, SegmentationOutput
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import require_finite
from pyg_hep.schema import NOISE_CLASS, NONE, NOVA_CLASSES, NOVA_VIEWS

__all__ = ["Segmentation", "Segmenter"]


class Segmentation(NamedTuple):
    """The result for each hit. Rows come view after view, in the order of `Segmenter.views`."""

    class_probability: Tensor
    """(N, classes)."""
    prong: Tensor
    """(N,), counted from 0 in each event. Noise has -1."""


class Segmenter(nn.Module):
    """Gives each hit of a multi-view event a particle class and a prong.

    Every method takes one `HeteroData` or a `Batch`, with `pos` (N, 2) and raw `x` (N, 1) in
    each view. An event's result depends neither on its batch nor on the order of its hits.

    Args:
        config: The backbone and the way of forming prongs.
        views: The node types.
        classes: The class names, in the order of the labels `y`.
        normalization: Scales of the training data.
        geometry: The size of its views, if that is known.
    """

    def __init__(
        self,
        config: SegmenterConfig,
        views: Sequence[str] = NOVA_VIEWS,
        classes: Sequence[str] = NOVA_CLASSES,
        normalization: Normalization | None = None,
        geometry: PixelMap | None = None,
    ) -> None:
        super().__init__()
        self.config, self.views, self.classes = config, tuple(views), tuple(classes)
        self.normalization, self.geometry = normalization or Normalization(), geometry or PixelMap()
        self.backbone = _backbone(config, self.views, self.normalization)
        prongs = EmbeddedProngs if config.prongs == "embedding" else SlotProngs
        self.prongs = prongs(config.prong_channels)
        widths = self.prongs.head_channels, SHAPE_CHANNELS * config.prong_shapes
        self.head = SegmentationHead(self.backbone.out_channels, len(classes), sum(widths))

    def forward(self, data: HeteroData) -> SegmentationOutput:
        """The head's raw output, view after view."""
        return self.run(data)[0]

    def run(self, data: HeteroData) -> tuple[SegmentationOutput, Points]:
        """The head's raw output, and the view and event of each of its rows."""
        value, hits = self._inputs(data)
        return self.head(self.backbone(value, hits)), hits

    def decide(self, output: SegmentationOutput, hits: Points) -> Segmentation:
        """Form prongs from raw output. A hit that is probably background is noise."""
        probability = at_least_float32(output.class_logits).softmax(dim=1)
        require_finite(probability, hits.event, "class probability")
        features = output.prong_features[:, : self.prongs.head_channels]
        event, prong = hits.event, torch.full_like(hits.event, NONE)
        background = torch.zeros_like(probability[:, 0])
        if NOISE_CLASS in self.classes:
            background = probability[:, self.classes.index(NOISE_CLASS)]
        signal = (background <= self.config.noise_probability).nonzero().squeeze(1)
        found = self.prongs.assign(features.index_select(0, signal), event[signal], hits.num_events)
        return Segmentation(probability, prong.scatter(0, signal, found))

    @torch.no_grad()
    def segment(self, data: HeteroData) -> Segmentation:
        """Class probabilities and prongs, view after view."""
        return self.segment_points(*self._inputs(data))

    def segment_points(self, value: Tensor, hits: Points) -> Segmentation:
        """`segment` on a table of hits, whose positions are in pixels."""
        limit = self.normalization.most_crowding
        if limit is None or not isinstance(self.backbone, Hybrid):
            return self.decide(self.head(self.backbone(value, hits)), hits)
        slices = cut_into_slices(hits, self.backbone.graph(hits), limit)
        output = self.head(self.backbone(value, slices.hits, slices.edge_index))
        probability, prong = self.decide(output, slices.hits)
        return Segmentation(probability, prong if slices.hits is hits else slices.renumber(prong))

    def annotate(self, data: HeteroData) -> HeteroData:
        """A copy of `data` whose views also have `class_probability` and `predicted_prong`.

        The events of a batch keep them through `to_data_list`.
        """
        probability, prong = self.segment(data)
        return with_hit_attributes(
            data, self.views, class_probability=probability, predicted_prong=prong
        )

    def _inputs(self, data: HeteroData) -> tuple[Tensor, Points]:
        hits = Points.from_data(data, self.views, self.head.output.weight)
        value = join_views(data, self.views, "x").to(hits.pos)
        require_finite(value, hits.event, "value")
        require_finite(hits.pos, hits.event, "position")
        return value, replace(hits, pos=self.normalization.in_pixels(hits.pos))


def _backbone(
    config: SegmenterConfig, views: Sequence[str], scales: Normalization
) -> Hybrid | UNet | ViewGAT:
    if config.hybrid is not None:
        return Hybrid(config.hybrid, views, scales)
    if config.unet is not None:
        return UNet(config.unet, views, scales)
    assert config.gat is not None
    return ViewGAT(config.gat, views, scales)
