"""The settings that define a segmenter. A saved model stores all of them."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pyg_hep.settings import Settings, require_multiple

__all__ = ["GATConfig", "HybridConfig", "SegmenterConfig", "UNetConfig"]


class HybridConfig(Settings):
    """Neighbour attention on hits, around attention over all of an event's voxels."""

    neighbors: PositiveInt = 12
    hit_width: PositiveInt = 64
    hit_heads: PositiveInt = 2
    encoder_blocks: PositiveInt = 1
    decoder_blocks: PositiveInt = 2
    voxel_size: tuple[PositiveFloat, PositiveFloat] = (3.0, 4.0)
    voxel_neighbors: NonNegativeInt = 8
    """For one block of `InterViewAttention` on the voxels. With 0 there is no such block."""
    voxel_width: PositiveInt = 96
    voxel_heads: PositiveInt = 3
    pair_blocks: NonNegativeInt = 0
    """Attention over the nearest `pair_neighbors` voxels of all views, with pair features."""
    pair_neighbors: PositiveInt = 96
    set_blocks: NonNegativeInt = 3
    edge_scale: PositiveFloat = 1.0
    """Multiplies the features of hit and voxel pairs. Larger ones are learned sooner."""
    waves: NonNegativeInt = 0
    """Wavelengths in each hit's offset from the vertex, which tell many prongs apart."""
    mix_views: bool = True
    slices: bool = True
    """Segment an event that is more crowded than those of training slice by slice."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.hit_width, self.hit_heads, "hit_width", "hit_heads")
        require_multiple(self.voxel_width, 2 * self.voxel_heads, "voxel_width", "2 * voxel_heads")
        return self


class _StackConfig(Settings):
    neighbors: PositiveInt = 8
    width: PositiveInt = 128
    heads: PositiveInt = 1

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.width, self.heads, "width", "heads")
        return self


class UNetConfig(_StackConfig):
    """The paper's U-Net. Width and voxel size double at each of its `stages` poolings."""

    heads: PositiveInt = 16
    stages: PositiveInt = 2
    blocks: PositiveInt = 2
    voxel_size: PositiveFloat = 8.0
    mix_views: bool = True


class GATConfig(_StackConfig):
    """PyG's `GATv2Conv`, with one stack a view."""

    layers: PositiveInt = 8


class SegmenterConfig(Settings):
    """One backbone (`hybrid`, `unet` or `gat`), and how its features become prongs."""

    hybrid: HybridConfig | None = None
    unet: UNetConfig | None = None
    gat: GATConfig | None = None
    prongs: Literal["embedding", "slots"] = "embedding"
    prong_channels: PositiveInt = 16
    noise_probability: float = Field(default=0.5, ge=0, le=1)
    """A hit whose background probability is over this is noise, and gets no prong."""
    prong_shapes: bool = False
    """Have each hit also estimate its prong's size and extent, which speeds up training."""

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        self.require_one_of("hybrid", "unet", "gat")
        return self
