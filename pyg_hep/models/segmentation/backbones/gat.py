"""The baseline: PyG's own graph attention, on each view alone."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self, cast

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn
from torch_geometric.nn.models import GAT

from pyg_hep import ops
from pyg_hep.models.segmentation.backbone import Backbone, register_backbone
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points
from pyg_hep.settings import Settings, require_multiple

__all__ = ["GATConfig", "ViewGAT"]


class GATConfig(Settings):
    """The size of each view's stack."""

    neighbors: PositiveInt = 8
    width: PositiveInt = 128
    heads: PositiveInt = 1
    layers: PositiveInt = 8

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.width, self.heads, "width", "heads")
        return self


@register_backbone
class ViewGAT(Backbone):
    """One stack of `GATv2Conv` for each view."""

    name = "gat"
    Config = GATConfig
    search_space: ClassVar = {
        "neighbors": [4, 8, 12, 16],
        "layers": [2, 4, 8],
        "width": [32, 64, 128],
    }
    default_training = "gat"

    def __init__(self, config: GATConfig, views: Sequence[str], scales: Normalization) -> None:
        super().__init__(config, views, scales)
        self.out_channels = config.width
        self.stacks = nn.ModuleList(
            GAT(scales.standard_channels, config.width, config.layers, v2=True, heads=config.heads)
            for _ in views
        )

    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        """Features for each hit."""
        x = hits.by_view(self.scales.standardized(inputs, hits.pos))
        pos = hits.by_view(hits.pos)
        event = hits.by_view(hits.event)
        features = []
        for view, stack in zip(hits.views, self.stacks, strict=True):
            edges = ops.knn_graph(pos[view], self.config.neighbors, event[view])
            features.append(stack(x[view], edges))
        return torch.cat(features)

    def input_weights(self) -> list[Tensor]:
        """Those of each stack's first layer."""
        first_layers = [stack.convs[0] for stack in cast(Iterable[GAT], self.stacks)]
        return [side.weight for conv in first_layers for side in (conv.lin_l, conv.lin_r)]
