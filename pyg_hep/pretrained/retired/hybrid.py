"""The backbone of `hpst` up to release 0.3.0, which learned one vertex for each event."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.segmentation.backbone import Backbone, register_backbone
from pyg_hep.models.segmentation.backbones.across_views import AcrossViews
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.outputs import Reconstruction
from pyg_hep.models.segmentation.points import Points
from pyg_hep.nn import SetAttentionConv, ViewAttentionConv, VoxelPool, VoxelUnpool
from pyg_hep.nn.block import Block
from pyg_hep.pretrained.retired.config import RetiredConfig
from pyg_hep.pretrained.retired.hit_features import HitFeatures
from pyg_hep.pretrained.retired.pairs import PAIR_CHANNELS, pair_features
from pyg_hep.pretrained.retired.slices import cut_into_slices
from pyg_hep.pretrained.retired.vertex import VertexFrame

__all__ = ["RetiredBackbone"]


@dataclass(frozen=True)
class _WithGraph(Points):
    """Slices keep those edges of their event's graph that lie within them."""

    edge_index: Tensor


@register_backbone
class RetiredBackbone(Backbone):
    """A U-Net with one pooling. Below it, voxels see far, and into the other views."""

    name = "retired"
    Config = RetiredConfig
    sees_only_offsets = True
    sees_whole_events = False

    def __init__(self, config: RetiredConfig, views: Sequence[str], scales: Normalization) -> None:
        super().__init__(config, views, scales)
        self.out_channels = config.hit_width
        narrow = config.hit_width
        wide = config.voxel_width
        heads = config.voxel_heads
        self.features = HitFeatures(narrow, len(views), scales, config.mix_views)
        hit_block = partial(
            _edge_block, narrow, config.hit_heads, ops.relative_position_channels(2)
        )
        self.encoder = nn.ModuleList(hit_block() for _ in range(config.encoder_blocks))
        self.first_vertex = VertexFrame(narrow, config.mix_views, config.waves)
        self.pool = VoxelPool(config.voxel_size)
        self.widen = nn.Linear(narrow + 1, wide)
        if config.voxel_neighbors:
            self.across_views = Block(AcrossViews(wide, heads, views), wide)
        self.pair_blocks = nn.ModuleList(
            _edge_block(wide, heads, PAIR_CHANNELS) for _ in range(config.pair_blocks)
        )
        self.set_blocks = nn.ModuleList(
            Block(SetAttentionConv(wide, wide // heads, heads, pos_dim=4), wide)
            for _ in range(config.set_blocks)
        )
        self.unpool = VoxelUnpool()
        self.narrow = nn.Linear(wide + narrow, narrow)
        self.second_vertex = VertexFrame(narrow, config.mix_views, config.waves)
        self.decoder = nn.ModuleList(hit_block() for _ in range(config.decoder_blocks))

    def graph(self, hits: Points) -> Tensor:
        """Each hit's nearest hits in its view."""
        return ops.knn_graph(hits.pos, self.config.neighbors, hits.group, loop=True)

    def reconstruct(self, hits: Points, run: Callable[[Points], Reconstruction]) -> Reconstruction:
        """It assumes one interaction, so it cuts an event into slices if that is too crowded."""
        if self.config.most_crowding is None:
            return run(hits)
        slices = cut_into_slices(hits, self.graph(hits), self.config.most_crowding)
        sliced = slices.hits
        found = run(
            _WithGraph(sliced.pos, sliced.group, sliced.views, sliced.num_events, slices.edge_index)
        )
        if sliced is hits:
            return found
        return found._replace(hits=found.hits._replace(prong=slices.renumber(found.hits.prong)))

    def forward(self, value: Tensor, hits: Points) -> Tensor:
        """Features for each hit."""
        value = value[:, :1]
        edge_index = hits.edge_index if isinstance(hits, _WithGraph) else self.graph(hits)
        relative = self.config.edge_scale * ops.relative_position(hits.pos, hits.pos, edge_index)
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
        sets = voxels.event if self.config.mix_views else voxels.group
        if self.pair_blocks:
            # Neighbours go by position, since rounding in the learned offset would decide ties.
            # Views overlap here, and the shared axis counts most, since it alone matches them.
            across = voxels.pos[:, 1:]
            centre = voxels.reduced(ops.segment_max, torch.cat([across, -across], 1), voxels.group)
            pos = torch.cat(
                [voxels.pos[:, :1], (across - centre[:, :1] / 2 + centre[:, 1:] / 2) / 4], 1
            )
            pairs = ops.knn_graph(pos, self.config.pair_neighbors, sets, loop=True)
            features = self.config.edge_scale * pair_features(
                offset, voxels.view, self.config.voxel_size, pairs
            )
            for block in self.pair_blocks:
                x = block(x, pairs, features)
        if self.set_blocks:
            along, across = offset.unbind(1)
            sine = across / (along.square() + across.square() + 1).sqrt()
            pos = torch.stack([along, along, across / 2, 10 * sine], dim=1)
            layout = ops.SetLayout.from_batch(sets)
            for block in self.set_blocks:
                x = block(x, sets, pos, layout)
        return x


def _edge_block(width: int, heads: int, edge_dim: int) -> Block:
    """Blocks share their graph, so its relative positions enter as edge features, made once."""
    conv = ViewAttentionConv(
        width, width // heads, heads, edge_dim=edge_dim, root_weight=False, keep_unused_skip=False
    )
    return Block(conv, width)
