"""Our backbone: a U-Net over hits, voxels and regions, whose weights all views share."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, Self, cast

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.segmentation.backbone import Backbone, register_backbone
from pyg_hep.models.segmentation.backbones.edge_features import (
    BETWEEN_CHANNELS,
    WITHIN_CHANNELS,
    offsets_in_any_views,
    offsets_within_view,
)
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points
from pyg_hep.nn import InterViewAttention, SetAttentionConv, VoxelPool, VoxelUnpool
from pyg_hep.nn.block import Block, Linear, perceptron
from pyg_hep.ops.dense import in_turn
from pyg_hep.ops.linear import on_padded_rows
from pyg_hep.settings import Settings, require_multiple

__all__ = ["MultiScaleConfig", "MultiScaleUNet"]

_PATCH_RADIUS = 3
# Events with more hits than this have long tracks, which larger voxels describe as well.
_MANY_HITS = 600
_LARGE_VOXELS = {"voxel_size": (4.0, 4.0), "region_sizes": ((16.0, 16.0), (64.0, 64.0))}
# A node's offset from its voxel's barycentre along both axes, their squares, and their product.
_PLACE_CHANNELS = 5
# A node's number of hits, and their summed value.
_CONTENT_CHANNELS = 2

Size = tuple[PositiveFloat, PositiveFloat]


class MultiScaleConfig(Settings):
    """A U-Net over hits, voxels and regions. Sizes are in pixels."""

    neighbors: PositiveInt = 9
    hit_width: PositiveInt = 32
    hit_heads: PositiveInt = 1
    encoder_blocks: PositiveInt = 1
    decoder_blocks: PositiveInt = 1
    voxel_size: Size | None = None
    """The default is 3 by 3, and 4 by 4 in training on events of over 600 hits."""
    voxel_neighbors: PositiveInt = 14
    """Of a voxel or a region, in its own view."""
    inter_view_neighbors: PositiveInt = 4
    """And in each other view."""
    voxel_width: PositiveInt = 64
    voxel_heads: PositiveInt = 2
    voxel_encoder_blocks: NonNegativeInt = 1
    voxel_decoder_blocks: NonNegativeInt = 1
    region_sizes: tuple[Size, ...] | None = Field(default=None, min_length=1)
    """One for each coarser level. The default is 9 by 9, and on such events 16 and then 64."""
    region_width: PositiveInt = 96
    region_heads: PositiveInt = 3
    region_blocks: NonNegativeInt = 1
    set_blocks: NonNegativeInt = 2
    """Attention over all regions: of the event and of one view, in turn."""
    mix_views: bool = True

    @property
    def sizes(self) -> tuple[Size, ...]:
        """Of a voxel, and of the regions."""
        return self.voxel_size or (3.0, 3.0), *(self.region_sizes or [(9.0, 9.0)])

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.hit_width, self.hit_heads, "hit_width", "hit_heads")
        require_multiple(self.voxel_width, self.voxel_heads, "voxel_width", "voxel_heads")
        pairs = 2 * self.region_heads
        require_multiple(self.region_width, pairs, "region_width", "2 * region_heads")
        return self


@register_backbone
class MultiScaleUNet(Backbone):
    """Hits attend within their view, voxels and regions also between views, and regions to all.

    It sees only differences of position. So it knows neither where an event lies, nor how many
    interactions it has, nor which way the beam runs.
    """

    name = "hybrid"
    Config = MultiScaleConfig
    search_space: ClassVar = {
        "neighbors": [8, 12, 16],
        "region_blocks": [1, 2, 3],
        "voxel_width": [48, 96, 144],
    }
    sees_only_offsets = True

    def __init__(
        self, config: MultiScaleConfig, views: Sequence[str], scales: Normalization
    ) -> None:
        super().__init__(config, views, scales)
        voxel_size, *region_sizes = config.sizes
        self.out_channels = config.hit_width
        self.fragment_size = voxel_size

        inputs = (2 * _PATCH_RADIUS + 1) ** 2 + 1 + len(scales.features)
        self.embed = perceptron(inputs, 2 * config.hit_width, config.hit_width, nn.SiLU)
        self.view = nn.Parameter(0.1 * torch.randn(len(views), config.hit_width))

        edge_dim = WITHIN_CHANNELS + BETWEEN_CHANNELS
        on_hits = partial(_blocks, views, config.hit_width, config.hit_heads, WITHIN_CHANNELS)
        on_voxels = partial(_blocks, views, config.voxel_width, config.voxel_heads, edge_dim)
        on_regions = partial(_blocks, views, config.region_width, config.region_heads, edge_dim)
        self.encoder = on_hits(config.encoder_blocks)
        self.decoder = on_hits(config.decoder_blocks)

        down = on_voxels(config.voxel_encoder_blocks)
        up = on_voxels(config.voxel_decoder_blocks)
        levels = [_Level(voxel_size, config.hit_width, config.voxel_width, down, up)]
        finer_width = config.voxel_width
        for number, size in enumerate(region_sizes, start=1):
            down = on_regions(config.region_blocks)
            # On the coarsest level, the set blocks take the place of the way up.
            up = on_regions(0 if number == len(region_sizes) else 1)
            levels.append(_Level(size, finer_width, config.region_width, down, up))
            finer_width = config.region_width
        self.levels = nn.ModuleList(levels)
        self.set_blocks = nn.ModuleList(
            _SetBlock(
                config.region_width, config.region_heads, config.mix_views and number % 2 == 0
            )
            for number in range(config.set_blocks)
        )

    @classmethod
    def fitted_config(cls, config: MultiScaleConfig, mean_hits: float) -> MultiScaleConfig:
        """Large events get large voxels, unless the config gives their size."""
        if mean_hits <= _MANY_HITS:
            return config
        unset = {key: size for key, size in _LARGE_VOXELS.items() if getattr(config, key) is None}
        return config.model_copy(update=unset)

    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        """Features for each hit, from its value and further features (N, 1 + F)."""
        edges = hits.nearest_in_view(self.config.neighbors)
        hit_graph = _Graph(edges, offsets_within_view(hits.pos, edges))
        x = _run(self.encoder, self._embed(inputs, hits, edges), hit_graph)

        points = hits
        content = torch.cat([torch.ones_like(inputs[:, :1]), self.scales.typical(inputs)], dim=1)
        way_back = []
        for level in cast(Iterable[_Level], self.levels):
            coarse, pooled = level.pool_from(x, points, content)
            graph = self._graph(pooled)
            way_back.append((level, x, pooled, graph))
            x = _run(level.encoder, coarse, graph)
            points = pooled.points
            content = pooled.content
        for block in self.set_blocks:
            x = block(x, pooled)
        for level, skip, pooled, graph in reversed(way_back):
            x = level.add_to(skip, _run(level.decoder, x, graph), pooled)
        return _run(self.decoder, x, hit_graph)

    def input_weights(self) -> list[Tensor]:
        """Those of the first layer."""
        return [next(self.embed.parameters())]

    def _embed(self, inputs: Tensor, hits: Points, edges: Tensor) -> Tensor:
        """Attention cannot count, so each hit is also shown its neighbours as a small image."""
        level = self.scales.compressed(inputs[:, :1])
        patch = ops.local_image(level, hits.pos, edges, _PATCH_RADIUS).squeeze(2)
        own = torch.cat([patch, 2 * level - 4, self.scales.further_features(inputs)], dim=1)
        x = on_padded_rows(lambda rows: in_turn(rows, self.embed), own)
        return x + self.view.to(x.dtype).index_select(0, hits.view)

    def _graph(self, level: _Pooled) -> _Graph:
        """Edges within and between views, and their features."""
        points = level.points
        edges = points.nearest_in_view(self.config.voxel_neighbors)
        if self.config.mix_views and len(points.views) > 1:
            between = points.nearest_in_other_views(self.config.inter_view_neighbors)
            edges = torch.cat([edges, between], dim=1)
        return _Graph(edges, offsets_in_any_views(points.with_view(level.pos_in_voxels), edges))


class _Graph(NamedTuple):
    edge_index: Tensor
    edge_attr: Tensor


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
        self.size = size
        self.encoder = encoder
        self.decoder = decoder
        self.pool = VoxelPool(size)
        self.unpool = VoxelUnpool()
        self.widen = Linear(fine_width + _PLACE_CHANNELS + _CONTENT_CHANNELS, width)
        self.narrow = Linear(width, fine_width)
        self.place = Linear(_PLACE_CHANNELS, fine_width, bias=False)

    def pool_from(self, x: Tensor, fine: Points, content: Tensor) -> tuple[Tensor, _Pooled]:
        """A voxel gets its nodes' mean features, their second moments, and its content."""
        mean, points, assignment = fine.pooled(self.pool, x.to(fine.pos.dtype))
        size = fine.pos.new_tensor(self.size)
        offset = 3 * (fine.pos - points.pos.index_select(0, assignment)) / size
        places = torch.cat([offset, offset.square(), offset.prod(dim=1, keepdim=True)], dim=1)
        content = ops.segment_sum(content, assignment, mean.size(0))
        moments = ops.segment_mean(places, assignment, mean.size(0))
        x = in_turn(torch.cat([mean, 2 * moments, 2 * content.log1p() - 3], dim=1), self.widen)
        return x, _Pooled(points, points.pos / size, content, assignment, places)

    def add_to(self, skip: Tensor, x: Tensor, pooled: _Pooled) -> Tensor:
        """The finer nodes' own features, with those of their voxel and their place in it."""
        coarse = self.unpool(in_turn(x, self.narrow).to(pooled.places.dtype), pooled.assignment)
        return in_turn(pooled.places, self.place, skip, coarse.to(skip.dtype))


class _SetBlock(nn.Module):
    """Attention over a whole event by the shared axis, or over a whole view by both axes."""

    def __init__(self, width: int, heads: int, whole_event: bool) -> None:
        super().__init__()
        self.whole_event = whole_event
        self.axes = 1 if whole_event else 2
        attention = SetAttentionConv(width, width // heads, heads, self.axes)
        self.block = Block(attention, width, activation=nn.SiLU)

    def forward(self, x: Tensor, level: _Pooled) -> Tensor:
        sets = level.points.event if self.whole_event else level.points.group
        return self.block(x, sets, 2 * level.pos_in_voxels[:, : self.axes])


def _blocks(
    views: Sequence[str], width: int, heads: int, edge_dim: int, count: int
) -> nn.ModuleList:
    def attention() -> InterViewAttention:
        return InterViewAttention(
            width, width // heads, views, heads, None, False, share_weights=True, edge_dim=edge_dim
        )

    return nn.ModuleList(Block(attention(), width, activation=nn.SiLU) for _ in range(count))


def _run(blocks: Iterable[nn.Module], x: Tensor, graph: _Graph) -> Tensor:
    def all_blocks(rows: Tensor) -> Tensor:
        for block in blocks:
            rows = block(rows, graph.edge_index, None, graph.edge_attr)
        return rows

    return on_padded_rows(all_blocks, x)
