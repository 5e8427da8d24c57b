"""Our backbone: a U-Net over hits, voxels and regions, whose weights all views share."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.segmentation.config import HybridConfig
from pyg_hep.models.segmentation.edge_features import (
    BETWEEN_CHANNELS,
    WITHIN_CHANNELS,
    offsets_between_views,
    offsets_within_view,
)
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points
from pyg_hep.nn import InterViewAttention, SetAttentionConv, VoxelPool, VoxelUnpool
from pyg_hep.nn.block import Block, Linear, perceptron
from pyg_hep.ops.linear import on_padded_rows

__all__ = ["Hybrid"]

_PATCH_RADIUS = 3


class Hybrid(nn.Module):
    """Hits attend within their view, voxels and regions also between views, and regions to all.

    It sees only differences of position. So it knows neither where an event lies, nor how many
    interactions it has, nor which way the beam runs.
    """

    def __init__(self, config: HybridConfig, views: Sequence[str], scales: Normalization) -> None:
        super().__init__()
        self.config, self.scales, self.out_channels = config, scales, config.hit_width
        hit, voxel, region = config.hit_width, config.voxel_width, config.region_width
        patch = (2 * _PATCH_RADIUS + 1) ** 2
        self.embed = perceptron(patch + 1 + len(scales.features), 2 * hit, hit, nn.SiLU)
        self.view = nn.Parameter(0.1 * torch.randn(len(views), hit))

        def blocks(count: int, width: int, heads: int, edge_dim: int) -> nn.ModuleList:
            return nn.ModuleList(
                _neighbor_block(views, width, heads, edge_dim) for _ in range(count)
            )

        self.encoder = blocks(config.encoder_blocks, hit, config.hit_heads, WITHIN_CHANNELS)
        self.decoder = blocks(config.decoder_blocks, hit, config.hit_heads, WITHIN_CHANNELS)
        edge_dim = WITHIN_CHANNELS + BETWEEN_CHANNELS
        on_voxels = partial(blocks, width=voxel, heads=config.voxel_heads, edge_dim=edge_dim)
        on_regions = partial(blocks, width=region, heads=config.region_heads, edge_dim=edge_dim)
        voxel_size, *region_sizes = config.sizes
        down, up = on_voxels(config.voxel_encoder_blocks), on_voxels(config.voxel_decoder_blocks)
        levels = [_Level(voxel_size, hit, voxel, down, up)]
        for number, size in enumerate(region_sizes, start=1):
            down, up = on_regions(config.region_blocks), on_regions(number < len(region_sizes))
            levels.append(_Level(size, voxel if number == 1 else region, region, down, up))
        self.levels = nn.ModuleList(levels)
        self.set_blocks = nn.ModuleList(
            _SetBlock(region, config.region_heads, config.mix_views and number % 2 == 0)
            for number in range(config.set_blocks)
        )

    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        """Features for each hit, from its value and further features (N, 1 + F)."""
        edges = hits.nearest_in_view(self.config.neighbors)
        hit_graph = edges, offsets_within_view(hits.pos, edges)
        x = _run(self.encoder, self._embed(inputs, hits, edges), hit_graph)

        points, way_back = hits, []
        content = torch.cat([torch.ones_like(inputs[:, :1]), self.scales.typical(inputs)], dim=1)
        for level in cast(Iterable[_Level], self.levels):
            coarse, pooled = level.pool_from(x, points, content)
            graph = self._graph(pooled)
            way_back.append((level, x, pooled, graph))
            x, points, content = _run(level.encoder, coarse, graph), pooled.points, pooled.content
        for block in self.set_blocks:
            x = block(x, pooled)
        for level, skip, pooled, graph in reversed(way_back):
            x = level.add_to(skip, _run(level.decoder, x, graph), pooled)
        return _run(self.decoder, x, hit_graph)

    def _embed(self, inputs: Tensor, hits: Points, edges: Tensor) -> Tensor:
        """Attention cannot count, so each hit is also shown its neighbours as a small image."""
        level = self.scales.compressed(inputs[:, :1])
        patch = ops.local_image(level, hits.pos, edges, _PATCH_RADIUS).squeeze(2)
        own = torch.cat([patch, 2 * level - 4, self.scales.further_features(inputs)], dim=1)
        x = on_padded_rows(self.embed, own)
        return x + self.view.to(x.dtype).index_select(0, hits.view)

    def _graph(self, level: "_Pooled") -> tuple[Tensor, Tensor]:
        """Edges within and between views, and their features."""
        points, pos = level.points, level.pos_in_voxels
        edges = points.nearest_in_view(self.config.voxel_neighbors)
        features = nn.functional.pad(offsets_within_view(pos, edges), (0, BETWEEN_CHANNELS))
        if not self.config.mix_views or len(points.views) == 1:
            return edges, features
        between = points.nearest_in_other_views(self.config.inter_view_neighbors)
        others = nn.functional.pad(offsets_between_views(pos, between), (WITHIN_CHANNELS, 0))
        return torch.cat([edges, between], dim=1), torch.cat([features, others])


class _Pooled(NamedTuple):
    """The nodes of a coarser level, and how the finer ones lie in them."""

    points: Points
    pos_in_voxels: Tensor
    content: Tensor
    """Each node's number of hits, and their summed value."""
    assignment: Tensor
    places: Tensor
    """Each finer node's offset from the barycentre, and its products."""


class _Level(nn.Module):
    """The way down to a coarser level, its blocks, and the way back."""

    def __init__(
        self,
        size: tuple[float, float],
        fine_width: int,
        width: int,
        encoder: nn.ModuleList,
        decoder: nn.ModuleList,
    ) -> None:
        super().__init__()
        self.size, self.encoder, self.decoder = size, encoder, decoder
        self.pool, self.unpool = VoxelPool(size), VoxelUnpool()
        self.widen, self.narrow = Linear(fine_width + 7, width), Linear(width, fine_width)
        self.place = Linear(5, fine_width, bias=False)

    def pool_from(self, x: Tensor, fine: Points, content: Tensor) -> tuple[Tensor, _Pooled]:
        """A voxel gets its nodes' mean features, their second moments, and its content."""
        mean, points, assignment = fine.pooled(self.pool, x.to(fine.pos.dtype))
        size = fine.pos.new_tensor(self.size)
        offset = 3 * (fine.pos - points.pos.index_select(0, assignment)) / size
        places = torch.cat([offset, offset.square(), offset.prod(dim=1, keepdim=True)], dim=1)
        content = ops.segment_sum(content, assignment, mean.size(0))
        moments = ops.segment_mean(places, assignment, mean.size(0))
        x = self.widen(torch.cat([mean, 2 * moments, 2 * content.log1p() - 3], dim=1))
        return x, _Pooled(points, points.pos / size, content, assignment, places)

    def add_to(self, skip: Tensor, x: Tensor, pooled: _Pooled) -> Tensor:
        """The finer nodes' own features, with those of their voxel and their place in it."""
        coarse = self.unpool(self.narrow(x).to(pooled.places.dtype), pooled.assignment)
        return skip + coarse.to(skip.dtype) + self.place(pooled.places)


class _SetBlock(nn.Module):
    """Attention over a whole event by the shared axis, or over a whole view by both axes."""

    def __init__(self, width: int, heads: int, whole_event: bool) -> None:
        super().__init__()
        self.whole_event, self.axes = whole_event, 1 if whole_event else 2
        attention = SetAttentionConv(width, width // heads, heads, self.axes)
        self.block = Block(attention, width, activation=nn.SiLU)

    def forward(self, x: Tensor, level: _Pooled) -> Tensor:
        sets = level.points.event if self.whole_event else level.points.group
        return self.block(x, sets, 2 * level.pos_in_voxels[:, : self.axes])


def _neighbor_block(views: Sequence[str], width: int, heads: int, edge_dim: int) -> Block:
    attention = InterViewAttention(
        width, width // heads, views, heads, None, False, share_weights=True, edge_dim=edge_dim
    )
    return Block(attention, width, activation=nn.SiLU)


def _run(blocks: Iterable[nn.Module], x: Tensor, graph: tuple[Tensor, Tensor]) -> Tensor:
    def in_turn(rows: Tensor) -> Tensor:
        for block in blocks:
            rows = block(rows, graph[0], None, graph[1])
        return rows

    return on_padded_rows(in_turn, x)
