"""The settings that define a segmenter. A saved model stores all of them."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from pyg_hep.geometry import Detector
from pyg_hep.models.segmentation import backbones  # noqa: F401  (which registers them)
from pyg_hep.models.segmentation.backbone import BACKBONES
from pyg_hep.models.segmentation.head import HEADS
from pyg_hep.registry import DesignChoice

__all__ = ["SegmenterConfig"]


class SegmenterConfig(DesignChoice):
    """The section of one backbone, such as `hybrid`, and what is made of its features."""

    designs = BACKBONES

    heads: dict[str, Any] = Field(default_factory=dict)
    """A section for each extra head."""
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
    pixel: tuple[PositiveFloat, PositiveFloat] | None = None
    """The networks' unit of length, in units of `pos`. The default is measured."""
    detector: Detector | None = None
    """With it, prongs get a direction in space and a length. NOvA's maps need none."""

    @property
    def head_truth(self) -> tuple[str, ...]:
        """The names of what the extra heads learn."""
        return tuple(HEADS[name].truth for name in self.heads)

    @field_validator("heads")
    @classmethod
    def _check_heads(cls, heads: dict[str, Any]) -> dict[str, Any]:
        return HEADS.checked(heads)

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        if (self.event_head or self.heads) and not self.design_class.sees_whole_events:
            raise ValueError(f"the backbone {self.design_name} can have no further heads")
        if given := set(self.head_truth) & set(self.features or ()):
            raise ValueError(f"a head learns {min(given)}, so that cannot be one of the features")
        return self
