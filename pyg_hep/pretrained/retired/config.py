"""The settings of the retired backbone. A file that lacks one was saved with its default."""

from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pyg_hep.settings import Settings, require_multiple

__all__ = ["RetiredConfig"]


class RetiredConfig(Settings):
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
    most_crowding: PositiveFloat | None = None
    """The most large pieces a view that an event may have before it is cut into slices."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.hit_width, self.hit_heads, "hit_width", "hit_heads")
        require_multiple(self.voxel_width, 2 * self.voxel_heads, "voxel_width", "2 * voxel_heads")
        return self
