"""Our backbone: local attention on hits, global attention on voxels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.segmentation.across_views import AcrossViews
from pyg_hep.models.segmentation.config import HybridConfig
from pyg_hep.models.segmentation.hit_features import HitFeatures
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points
from pyg_hep.models.segmentation.vertex import VertexFrame
from pyg_hep.nn import SetAttentionConv, ViewAttentionConv, VoxelPool, VoxelUnpool
from pyg_hep.nn.block import Block

__all__ = ["Hybrid"]


class Hybrid(nn.Module):
    """A U-Net with one pooling. Below it every voxel of an event sees every other."""

    def __init__(self, config: HybridConfig, views: Sequence[str], scales: Normalization) -> None:
        super().__init__()
        self.config, self.out_channels = config, config.hit_width
        narrow, wide, heads = config.hit_width, config.voxel_width, config.voxel_heads
        self.features = HitFeatures(narrow, len(views), scales, config.mix_views)
        self.encoder = nn.ModuleList(self._hit_block() for _ in range(config.encoder_blocks))
        self.first_vertex = VertexFrame(narrow, config.mix_views, config.waves)
        self.pool, self.widen = VoxelPool(config.voxel_size), nn.Linear(narrow + 1, wide)
        if config.voxel_neighbors:
            self.across_views = Block(AcrossViews(wide, heads, views), wide)
        self.set_blocks = nn.ModuleList(
            Block(SetAttentionConv(wide, wide // heads, heads, pos_dim=4), wide)
            for _ in range(config.set_blocks)
        )
        self.unpool, self.narrow = VoxelUnpool(), nn.Linear(wide + narrow, narrow)
        self.second_vertex = VertexFrame(narrow, config.mix_views, config.waves)
        self.decoder = nn.ModuleList(self._hit_block() for _ in range(config.decoder_blocks))

    def forward(self, value: Tensor, hits: Points) -> Tensor:
        """Features for each hit."""
        edge_index = ops.knn_graph(hits.pos, self.config.neighbors, hits.group, loop=True)
        relative = ops.relative_position(hits.pos, hits.pos, edge_index)
        x = self.features(value, hits, edge_index)
        for block in self.encoder:
            x = block(x, edge_index, relative)
        x, offset = self.first_vertex(x, hits)

        pooled, voxels, assignment = hits.pooled(self.pool, x)
        columns = torch.cat([torch.ones_like(value), offset.detach()], dim=1)
        count, offset = ops.segment_sum(columns, assignment, pooled.size(0)).split([1, 2], dim=1)
        pooled = self.widen(torch.cat([pooled, 2 * count.log()], dim=1))
        pooled = self._mix_voxels(pooled, voxels, offset / count)

        x, _ = self.second_vertex(self.narrow(self.unpool(pooled, assignment, x)), hits)
        for block in self.decoder:
            x = block(x, edge_index, relative)
        return x

    def _mix_voxels(self, x: Tensor, voxels: Points, offset: Tensor) -> Tensor:
        if self.config.voxel_neighbors:
            edges = voxels.edges(self.config.voxel_neighbors, self.config.mix_views)
            spacing = offset.new_tensor(self.config.voxel_size)
            x = self.across_views(x, voxels, edges, voxels.pos / spacing)
        along, across = offset.unbind(1)
        sine = across / (along.square() + across.square() + 1).sqrt()
        # The shared axis is the only one that means something between views, so it counts twice.
        pos = torch.stack([along, along, across / 2, 10 * sine], dim=1)
        sets = voxels.event if self.config.mix_views else voxels.group
        layout = ops.SetLayout.from_batch(sets)
        for block in self.set_blocks:
            x = block(x, sets, pos, layout)
        return x

    def _hit_block(self) -> Block:
        # All hit blocks share one graph, so its relative positions enter as edge features.
        width, heads = self.config.hit_width, self.config.hit_heads
        edge_dim = ops.relative_position_channels(2)
        conv = ViewAttentionConv(width, width // heads, heads, edge_dim=edge_dim, root_weight=False)
        del conv.lin_skip  # it would never get a gradient
        return Block(conv, width)
