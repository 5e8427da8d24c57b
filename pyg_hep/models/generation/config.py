"""The settings that define a shower generator. A saved model stores all of them."""

from typing import ClassVar, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from pyg_hep.models.generation.design import DESIGNS
from pyg_hep.models.generation.sampling import SamplerName
from pyg_hep.registry import DesignChoice, Registry

__all__ = ["GeneratorConfig"]


class GeneratorConfig(DesignChoice):
    """The section of one design, such as `cell_by_cell`, and how a diffusion design is sampled."""

    designs: ClassVar[Registry] = DESIGNS

    sampler: SamplerName = "second-order"
    steps: PositiveInt = 20
    churn: NonNegativeFloat = 0.0
    """How much of its noise the second-order sampler replaces at each step."""

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.churn and self.sampler == "ddim":
            raise ValueError("churn needs the second-order sampler")
        return self
