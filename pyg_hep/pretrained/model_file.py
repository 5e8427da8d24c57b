"""A model as one safetensors file: tensors, and a JSON description. Nothing is unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Calorimeter, PixelMap
from pyg_hep.io.origin import digest
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.replacing import require_own_output
from pyg_hep.io.species import MAX_CODE
from pyg_hep.models import (
    GeneratorConfig,
    Model,
    Normalization,
    Segmenter,
    SegmenterConfig,
    ShowerGenerator,
)
from pyg_hep.pretrained.bundled import DEFAULT_SEGMENTER, bundled_models
from pyg_hep.pretrained.retired import (
    migrated_design,
    migrated_generator,
    migrated_segmenter,
    migrated_weights,
)
from pyg_hep.settings import Settings

__all__ = [
    "CHECKPOINT_FILE",
    "MODEL_FILE",
    "load_model",
    "load_with_training",
    "migrated_design",
    "model_digest",
    "model_path",
    "require_rebuildable",
    "save_model",
    "save_with_training",
]

MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
_TRAINING = "training_state"
FORMAT_VERSION = 4

_Code = Annotated[int, Field(gt=0, le=MAX_CODE)] | Annotated[int, Field(lt=0, ge=-MAX_CODE)]


class _SegmenterDescription(Settings):
    """A segmenter's metadata. Each field is one entry of the file's header, as JSON."""

    format_version: int = FORMAT_VERSION
    task: Literal["segmentation"] = "segmentation"
    config: SegmenterConfig
    views: tuple[str, ...]
    classes: tuple[str, ...]
    normalization: Normalization
    geometry: PixelMap = PixelMap()
    labels: dict[str, tuple[str, ...]] | tuple[str, ...] | None = None

    def build(self) -> Model:
        return Segmenter(
            self.config, self.views, self.classes, self.normalization, self.geometry, self.labels
        )


class _GeneratorDescription(Settings):
    """A generator's metadata. Its scales and its training range are among its tensors."""

    format_version: int = FORMAT_VERSION
    task: Literal["generation"] = "generation"
    config: GeneratorConfig
    grid: Calorimeter
    species: tuple[_Code, ...] = ()
    """PDG codes. Versions 1 to 3 recorded none."""

    def build(self) -> Model:
        return ShowerGenerator(self.config, self.grid, self.species)


_Description = _SegmenterDescription | _GeneratorDescription


def save_model(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the weights, and all that is needed to use them, to one file.

    It replaces an earlier model, but any other file only with `overwrite`.
    """
    require_own_output(path, "save_model", "safetensors", overwrite)
    with naming(path):
        require_rebuildable(model)
    save_with_training(model, path, {}, None)


def require_rebuildable(model: Model) -> None:
    """Refuse a model that its config does not describe, since its file could not be loaded."""

    rebuilt = _built(_description_of(model))
    way_out = "add your part with register_backbone, register_head or register_design"
    if type(model) is not type(rebuilt):
        raise InputError(f"{type(model).__name__} is a subclass, which no file can name; {way_out}")
    try:
        rebuilt.load_state_dict(model.state_dict())
    except RuntimeError:
        raise InputError(f"the model's weights do not fit its config; {way_out}") from None


def save_with_training(
    model: Model, path: PathLike, extra: Mapping[str, Tensor], state: str | None
) -> None:
    """`save_model`, with a checkpoint's other tensors and its text, which `load_model` ignores."""
    fields = _description_of(model).model_dump(mode="json", exclude_none=True)
    metadata = {name: json.dumps(value) for name, value in fields.items()}
    metadata |= {} if state is None else {_TRAINING: state}
    named = model.state_dict() | {f"{_TRAINING}/{name}": rows for name, rows in extra.items()}
    # Copies, since safetensors refuses weights that two layers share.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in named.items()}
    with atomic_file(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def model_digest(model: Model) -> str:
    """What tells two models apart, in the record of an output."""
    weights = (tensor.float().numpy(force=True) for tensor in model.state_dict().values())
    species = () if isinstance(model, Segmenter) else model.species.codes
    return digest(model.config.model_dump_json(), *species, *weights)


def model_path(model: PathLike) -> Path:
    """The file behind a bundled name, a training folder or a path."""
    bundled = bundled_models()
    path = Path(model).expanduser()
    if isinstance(model, str) and model in bundled:
        if path.exists():
            raise InputError(
                f"{model}: is both a bundled model and a path here; write ./{model} for the path, "
                f"or {bundled[model]} for the bundled one"
            )
        return bundled[model]
    if (path / CHECKPOINT_FILE).exists() and not (path / MODEL_FILE).exists():
        raise InputError(
            f"{path}: its run is not finished; go on with --resume, or name its {CHECKPOINT_FILE}"
        )
    path = path / MODEL_FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such model; the bundled ones are {', '.join(bundled)}")
    return path


def load_model(model: PathLike = DEFAULT_SEGMENTER) -> Model:
    """Load a model on the CPU, ready to predict.

    Args:
        model: A bundled name, a folder written by `train_model`, or a safetensors file.

    Raises:
        InputError: The file is missing, damaged, of another kind, or from a newer release.
    """
    return load_with_training(model_path(model))[0]


def load_with_training(path: Path) -> tuple[Model, dict[str, Tensor], str]:
    """What `save_with_training` was given."""
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            state = metadata.pop(_TRAINING, "")
            description = _describe(metadata, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise InputError(f"{path}: not a model file, or a damaged one ({error})") from None
    if not all(bool(tensor.isfinite().all()) for tensor in tensors.values()):
        raise InputError(f"{path}: has NaN or infinite weights")
    prefix = f"{_TRAINING}/"
    extra = {n.removeprefix(prefix): tensors.pop(n) for n in list(tensors) if n.startswith(prefix)}
    built = _built(description)
    if description.format_version == 1:
        tensors = migrated_weights(tensors, built)
    try:
        built.load_state_dict(tensors)
    except RuntimeError:
        raise InputError(f"{path}: its weights do not fit its config") from None
    return built.eval(), extra, state


def _built(description: _Description) -> Model:
    with torch.random.fork_rng(devices=[]):  # which leaves the caller's random numbers alone
        return description.build()


def _description_of(model: Model) -> _Description:
    if not isinstance(model, Segmenter):
        return _GeneratorDescription(
            config=model.config, grid=model.grid, species=model.species.codes
        )
    return _SegmenterDescription(
        config=model.config,
        views=model.views,
        classes=model.classes,
        normalization=model.normalization,
        geometry=model.geometry,
        labels=model.labels,  # type: ignore[arg-type]
    )


def _describe(metadata: dict[str, str], path: Path) -> _Description:
    if "format_version" not in metadata:
        raise InputError(f"{path}: holds tensors, but not a pyg_hep model")
    fields: dict[str, Any] = {name: json.loads(text) for name, text in metadata.items()}
    if fields["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: has format version {fields['format_version']}, but this release reads "
            f"versions up to {FORMAT_VERSION}; upgrade pyg_hep"
        )
    if fields.get("task") == "generation":
        return _GeneratorDescription.read(migrated_generator(fields), path)
    if fields["format_version"] < 4:
        fields = migrated_segmenter(fields)
    return _SegmenterDescription.read(fields, path)
