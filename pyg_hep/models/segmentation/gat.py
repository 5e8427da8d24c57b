"""The baseline: PyG's own graph attention, on each view alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.nn.models import GAT

from pyg_hep import ops
from pyg_hep.models.segmentation.config import GATConfig
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points

__all__ = ["ViewGAT"]


class ViewGAT(nn.Module):
    """One stack of `GATv2Conv` a view."""

    def __init__(self, config: GATConfig, views: Sequence[str], scales: Normalization) -> None:
        super().__init__()
        self.config, self.scales, self.out_channels = config, scales, config.width
        self.stacks = nn.ModuleList(
            GAT(3 + len(scales.features), config.width, config.layers, v2=True, heads=config.heads)
            for _ in views
        )

    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        """Features for each hit."""
        x = hits.by_view(self.scales.standardized(inputs, hits.pos))
        pos, event = hits.by_view(hits.pos), hits.by_view(hits.event)
        return torch.cat(
            [
                stack(x[view], ops.knn_graph(pos[view], self.config.neighbors, event[view]))
                for view, stack in zip(hits.views, self.stacks, strict=True)
            ]
        )
