"""The settings that define a shower generator. A saved model stores all of them."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from pyg_hep.settings import Settings, require_multiple

__all__ = [
    "CaloScoreConfig",
    "CellByCellConfig",
    "GeneratorConfig",
    "LayeredConfig",
    "PointCloudConfig",
]


class _SetConfig(Settings):
    width: PositiveInt = 64
    blocks: PositiveInt = 8
    heads: PositiveInt = 1
    expansion: PositiveInt = 4

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.width, 2 * self.heads, "width", "2 * heads")
        return self


class LayeredConfig(_SetConfig):
    """Hits and energy layer by layer, then diffusion of the cells within their layers."""

    blocks: PositiveInt = 4
    heads: PositiveInt = 2
    expansion: PositiveInt = 2
    layer_width: PositiveInt = 128
    max_layer_hits: PositiveInt = 63
    energy_bins: PositiveInt = 128
    guidance: NonNegativeFloat = 1.0
    """Scales the coupling between cells when sampling, since mean-field rounds fall short."""


class PointCloudConfig(_SetConfig):
    """The paper's FPCD: total hits and energy, then diffusion of free points."""

    first_stage_width: PositiveInt = 128
    first_stage_layers: PositiveInt = 5


class CellByCellConfig(Settings):
    """One cell after another, each by four categorical draws."""

    width: PositiveInt = 128
    summed_channels: PositiveInt = 24
    energy_bins: PositiveInt = 64
    fold: bool = True
    """Take the grid's mirror symmetries to hold for showers too. A magnetic field breaks them."""


class CaloScoreConfig(Settings):
    """The paper's image model: layer energies, then a 3D U-Net on voxels."""

    widths: tuple[Annotated[int, Field(gt=0, multiple_of=4)], ...] = Field(
        (32, 64, 96), min_length=1
    )
    blocks: PositiveInt = 2
    first_stage_width: PositiveInt = 128
    first_stage_layers: PositiveInt = 5


class GeneratorConfig(Settings):
    """One design, and how a diffusion design is sampled."""

    cell_by_cell: CellByCellConfig | None = None
    layered: LayeredConfig | None = None
    point_cloud: PointCloudConfig | None = None
    caloscore: CaloScoreConfig | None = None
    sampler: Literal["ddim", "second-order"] = "second-order"
    steps: PositiveInt = 20
    churn: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        self.require_one_of("cell_by_cell", "layered", "point_cloud", "caloscore")
        if self.churn and self.sampler == "ddim":
            raise ValueError("churn needs the second-order sampler")
        return self
