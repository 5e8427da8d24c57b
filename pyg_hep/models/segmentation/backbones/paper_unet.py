"""The U-Net of the HPST paper."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from pyg_hep.models.segmentation.backbone import Backbone, register_backbone
from pyg_hep.models.segmentation.backbones.across_views import AcrossViews
from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.points import Points
from pyg_hep.nn import VoxelPool, VoxelUnpool
from pyg_hep.nn.block import Block, perceptron
from pyg_hep.settings import Settings, require_multiple

__all__ = ["PaperUNet", "PaperUNetConfig"]


class PaperUNetConfig(Settings):
    """Width and voxel size double at each of the `stages` poolings."""

    neighbors: PositiveInt = 8
    width: PositiveInt = 128
    heads: PositiveInt = 16
    stages: PositiveInt = 2
    blocks: PositiveInt = 2
    voxel_size: PositiveFloat = 8.0
    mix_views: bool = True

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.width, self.heads, "width", "heads")
        return self


class _Graph(NamedTuple):
    """What the blocks of one level take beside the features."""

    points: Points
    edges: dict[tuple[str, str, str], Tensor]
    pos_in_voxels: Tensor


@register_backbone
class PaperUNet(Backbone):
    """n stages that each end in a pooling, then n that each end in an unpooling."""

    name = "unet"
    Config = PaperUNetConfig
    search_space: ClassVar = {
        "neighbors": [4, 8, 12, 16],
        "stages": [1, 2, 3],
        "width": [32, 64, 128],
    }
    default_training = "hpst-paper"

    def __init__(
        self, config: PaperUNetConfig, views: Sequence[str], scales: Normalization
    ) -> None:
        super().__init__(config, views, scales)
        self.out_channels = config.width
        widths = [config.width * 2**level for level in range(config.stages + 1)]

        def stage(width: int) -> nn.ModuleList:
            return nn.ModuleList(
                Block(AcrossViews(width, config.heads, views), width) for _ in range(config.blocks)
            )

        self.embed = perceptron(scales.standard_channels, config.width, config.width)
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
        graph = self._graph(hits, 1.0)
        spacing = self.config.voxel_size
        skips = []
        for stage, pool, widen in zip(self.encoder, self.pools, self.widen, strict=True):
            for block in stage.children():
                x = block(x, *graph)
            pooled, voxels, assignment = graph.points.pooled(pool, x)
            skips.append((x, assignment, graph))
            x = widen(pooled)
            graph = self._graph(voxels, spacing)
            spacing *= 2
        for stage, narrow in zip(self.decoder[::-1], self.narrow[::-1], strict=True):
            for block in stage.children():
                x = block(x, *graph)
            skip, assignment, graph = skips.pop()
            x = narrow(self.unpool(x, assignment, skip))
        return x

    def input_weights(self) -> list[Tensor]:
        """Those of the first layer."""
        return [next(self.embed.parameters())]

    def _graph(self, points: Points, spacing: float) -> _Graph:
        edges = points.edges(self.config.neighbors, self.config.mix_views)
        return _Graph(points, edges, points.pos / spacing)
