"""What to train and how: a YAML file, or the name of a bundled one."""

from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pyg_hep.errors import InputError
from pyg_hep.io.outputs import PathLike
from pyg_hep.models import GeneratorConfig, SegmenterConfig
from pyg_hep.settings import Settings

__all__ = ["RunConfig", "TrainingConfig", "load_config"]


class TrainingConfig(Settings):
    """The optimiser, the schedule and the data's part in a run."""

    epochs: PositiveInt = 10
    minutes: PositiveFloat | None = None
    seed: int = Field(default=0, ge=0, lt=2**63)
    batch_hits: PositiveInt = 4000
    batch_showers: PositiveInt = 32
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat = 0.005
    muon_rate: PositiveFloat = 0.012
    weight_decay: NonNegativeFloat = 0.01
    class_weight: float = Field(default=0.5, ge=0, le=1)
    shape_weight: NonNegativeFloat = 0.5
    mirror: bool = True
    max_shift: NonNegativeInt = 0
    pile_up: float = Field(default=0.0, ge=0, le=1)
    validation_share: float = Field(default=0.02, gt=0, lt=1)
    max_validation_events: PositiveInt = 2000


class RunConfig(Settings):
    """A whole config file."""

    segmenter: SegmenterConfig | None = None
    generator: GeneratorConfig | None = None
    training: TrainingConfig = TrainingConfig()

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        self.require_one_of("segmenter", "generator")
        return self


def load_config(config: PathLike) -> RunConfig:
    """Read a bundled config by its name, or a YAML file."""
    bundled = {path.stem: path for path in sorted(Path(__file__).parent.glob("configs/*.yaml"))}
    path = bundled.get(str(config), Path(config).expanduser())
    if not path.is_file():
        raise InputError(f"{path}: no such config; the bundled ones are {', '.join(bundled)}")
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    return RunConfig.read(values, path)
