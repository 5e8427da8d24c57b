"""The settings that define a segmenter. A saved model stores all of them."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pyg_hep.geometry import Detector
from pyg_hep.settings import Settings, require_multiple

__all__ = ["GATConfig", "HybridConfig", "SegmenterConfig", "UNetConfig"]

Size = tuple[PositiveFloat, PositiveFloat]


class HybridConfig(Settings):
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
    retired: dict[str, Any] | None = None
    """The backbone of a model from release 0.3.0 or before, which the loader builds."""
    prongs: Literal["linked", "embedding", "slots"] = "linked"
    prong_channels: PositiveInt = 16
    noise_probability: float = Field(default=0.5, ge=0, le=1)
    """A hit whose background probability is over this is noise, and gets no prong."""
    prong_shapes: bool = True
    """Have each hit also estimate its prong's size and extent, which speeds up training."""
    prong_directions: bool = True
    """And how it lies in the hit's view and in the next."""
    event_head: bool | None = None
    """Find each event's vertex, class and energy. The default is to, if the data has them."""
    features: tuple[str, ...] | None = None
    """What it sees of each hit, beside its value. The default is all that the data set has."""
    pixel: Size | None = None
    """The networks' unit of length, in units of `pos`. The default is measured."""
    detector: Detector | None = None
    """With it, prongs get a direction in space and a length. NOvA's maps need none."""

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        if self.retired is None or self.hybrid or self.unet or self.gat:
            self.require_one_of("hybrid", "unet", "gat", *["retired"] * (self.retired is not None))
        return self
