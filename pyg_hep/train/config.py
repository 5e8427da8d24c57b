"""What to train and how: a YAML file, or the name of a bundled one."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from pyg_hep.errors import InputError
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.yaml_text import parse_yaml
from pyg_hep.models import GeneratorConfig, SegmenterConfig
from pyg_hep.models.segmentation.loss import LOSSES
from pyg_hep.pretrained.model_file import migrated_design
from pyg_hep.settings import Settings

__all__ = ["LoggerConfig", "Range", "RunConfig", "SweepConfig", "TrainingConfig", "load_config"]


class LoggerConfig(Settings):
    """A Lightning logger: its name, or its dotted path, and its arguments."""

    class_path: str
    init_args: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"class_path": value} if isinstance(value, str) else value


class TrainingConfig(Settings):
    """The optimiser, the schedule and the data's part in a run."""

    epochs: PositiveInt = 10
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    init: str | None = None
    fine_tune_rate: PositiveFloat = 0.25
    frozen: tuple[str, ...] = ()
    seed: int = Field(default=0, ge=0, lt=2**63)
    batch_hits: PositiveInt = 4000
    batch_showers: PositiveInt = 32
    batch_cells: PositiveInt = 10_000
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat = 0.005
    muon_rate: PositiveFloat = 0.012
    weight_decay: NonNegativeFloat = 0.01
    class_weight: float = Field(default=0.5, ge=0, le=1)
    class_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    losses: dict[str, Any] = Field(default_factory=dict)
    shape_weight: NonNegativeFloat = 0.5
    event_weight: NonNegativeFloat = 1.0
    mirror: bool | Literal["views", "shared"] = True
    max_shift: NonNegativeInt = 0
    pile_up: float = Field(default=0.0, ge=0, le=1)
    vary_readout: float = Field(default=0.0, ge=0, le=1)
    validation_share: float = Field(default=0.02, gt=0, lt=1)
    max_validation_events: PositiveInt = 2000
    processes: PositiveInt = 1
    nodes: PositiveInt = 1
    device: str | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    checkpoint_seconds: NonNegativeFloat = 30
    loggers: tuple[LoggerConfig, ...] = ()

    @field_validator("losses")
    @classmethod
    def _check_losses(cls, losses: dict[str, Any]) -> dict[str, Any]:
        return LOSSES.checked(losses)

    @property
    def world_size(self) -> int:
        """The processes on all machines."""
        return self.processes * self.nodes

    def in_bfloat16(self, device: torch.device) -> bool:
        """`auto` chooses it on a CPU that multiplies it in hardware. Others would be far slower."""
        if self.precision != "auto":
            return self.precision == "bfloat16"
        return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Range(Settings):
    """Values from `low` to `high`, which are whole if the setting must be."""

    low: int | float
    high: int | float
    log: bool = True

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("expected low <= high, and low > 0 unless log is false")
        return self


class SweepConfig(Settings):
    """A search. `space` gives a list or a `Range` for each dotted key of the config."""

    trials: PositiveInt = 20
    share: float = Field(default=0.1, gt=0, le=1)
    validation_share: float = Field(default=0.15, gt=0, lt=1)
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)]] = Field(
        default_factory=dict
    )


class RunConfig(Settings):
    """A whole config file."""

    segmenter: SegmenterConfig | None = None
    generator: GeneratorConfig | None = None
    training: TrainingConfig = TrainingConfig()
    data: ReadOptions = ReadOptions()
    sweep: SweepConfig | None = None

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        self.require_one_of("segmenter", "generator")
        if self.generator is not None and (self.training.losses or self.training.class_weights):
            raise ValueError("training.losses and class_weights are for a segmenter")
        return self

    @property
    def model_section(self) -> str:
        """The key of the section that describes the model."""
        return "generator" if self.segmenter is None else "segmenter"

    def with_training(self, **values: Any) -> Self:
        """A copy with other training settings."""
        training = TrainingConfig.read(self.training.model_dump() | values, "training")
        return self.model_copy(update={"training": training})

    def overridden(self, **values: Any) -> Self:
        """`with_training`, for those that are not None. A budget replaces the config's."""
        given = {name: value for name, value in values.items() if value is not None}
        budgets = [name for name in ("minutes", "epochs", "steps") if name in given]
        if len(budgets) > 1:
            raise InputError(f"expected {' or '.join(budgets)}, not both")
        return self.with_training(**dict.fromkeys(("minutes", "steps") if budgets else ()) | given)

    def save(self, path: PathLike) -> None:
        """Write every setting as YAML."""
        plain = self.model_dump(mode="json", exclude_none=True)
        with atomic_file(path) as scratch:
            scratch.write_text(yaml.safe_dump(plain, sort_keys=False))


def load_config(config: PathLike) -> RunConfig:
    """Read a bundled config by its name, or a YAML file."""
    bundled = {path.stem: path for path in sorted(Path(__file__).parent.glob("configs/*.yaml"))}
    path = bundled.get(str(config), Path(config).expanduser())
    if not path.is_file():
        raise InputError(f"{path}: no such config; the bundled ones are {', '.join(bundled)}")
    try:
        values = parse_yaml(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: not valid YAML ({error})") from None
    if isinstance(values, dict) and "segmenter" in values:
        values["segmenter"] = migrated_design(values["segmenter"])
    return RunConfig.read(values, path)
