"""The U-Net of the HPST paper."""

from collections.abc import Sequence

from torch import Tensor, nn

from pyg_hep.models.segmentation.across_views import AcrossViews
from pyg_hep.models.segmentation.config import UNetConfig
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points
from pyg_hep.nn import VoxelPool, VoxelUnpool
from pyg_hep.nn.block import Block, perceptron

__all__ = ["UNet"]


class UNet(nn.Module):
    """n stages that each end in a pooling, then n that each end in an unpooling."""

    def __init__(self, config: UNetConfig, views: Sequence[str], scales: Normalization) -> None:
        super().__init__()
        self.config, self.scales, self.out_channels = config, scales, config.width
        widths = [config.width * 2**level for level in range(config.stages + 1)]

        def stage(width: int) -> nn.ModuleList:
            return nn.ModuleList(
                Block(AcrossViews(width, config.heads, views), width) for _ in range(config.blocks)
            )

        self.embed = perceptron(3 + len(scales.features), config.width, config.width)
        # Item n of each list works on, or leads to, level n + 1. The encoder works on level n.
        self.encoder = nn.ModuleList(stage(width) for width in widths[:-1])
        self.pools = nn.ModuleList(
            VoxelPool(config.voxel_size * 2**level) for level in range(config.stages)
        )
        self.widen = nn.ModuleList(nn.Linear(width, 2 * width) for width in widths[:-1])
        self.decoder = nn.ModuleList(stage(width) for width in widths[1:])
        self.unpool = VoxelUnpool()
        self.narrow = nn.ModuleList(nn.Linear(3 * width, width) for width in widths[:-1])

    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        """Features for each hit."""
        x = self.embed(self.scales.standardized(inputs, hits.pos))
        graph, skips, spacing = self._graph(hits, 1.0), [], self.config.voxel_size
        for stage, pool, widen in zip(self.encoder, self.pools, self.widen, strict=True):
            for block in stage.children():
                x = block(x, *graph)
            pooled, voxels, assignment = graph[0].pooled(pool, x)
            skips.append((x, assignment, graph))
            x, graph, spacing = widen(pooled), self._graph(voxels, spacing), 2 * spacing
        for stage, narrow in zip(self.decoder[::-1], self.narrow[::-1], strict=True):
            for block in stage.children():
                x = block(x, *graph)
            skip, assignment, graph = skips.pop()
            x = narrow(self.unpool(x, assignment, skip))
        return x

    def _graph(
        self, points: Points, spacing: float
    ) -> tuple[Points, dict[tuple[str, str, str], Tensor], Tensor]:
        edges = points.edges(self.config.neighbors, self.config.mix_views)
        return points, edges, points.pos / spacing
