"""Turns a call's `model` argument into a model."""

from pathlib import Path
from typing import TypeVar

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.io.outputs import PathLike
from pyg_hep.models import Model, Segmenter, ShowerGenerator
from pyg_hep.pretrained import load_model, model_path

__all__ = ["generator_for", "resolve_model", "segmenter_for"]

Kind = TypeVar("Kind", Segmenter, ShowerGenerator)

_JOBS = {Segmenter: "segment events", ShowerGenerator: "generate showers"}


def resolve_model(model: Model | PathLike, kind: type[Kind]) -> tuple[Kind, list[Path]]:
    """A model of the right kind, and its file, which an output must not replace."""
    files = [] if isinstance(model, Model) else [model_path(model)]
    found = model if isinstance(model, Model) else load_model(model)
    if not isinstance(found, kind):
        name = model if files else "the model"
        raise InputError(f"{name}: is a {type(found).__name__}, so it cannot {_JOBS[kind]}")
    return found, files


def segmenter_for(dataset: EventDataset, model: Model | PathLike) -> tuple[Segmenter, list[Path]]:
    """A segmenter that suits the data, and all the files that an output must not replace."""
    dataset.require_map("a segmenter")
    segmenter, files = resolve_model(model, Segmenter)
    if segmenter.views != dataset.views:
        raise InputError(
            f"{dataset.name}: has the views {', '.join(dataset.views)}, "
            f"but the model expects {', '.join(segmenter.views)}"
        )
    return segmenter, [*files, *dataset.paths]


def generator_for(
    dataset: EventDataset, model: Model | PathLike
) -> tuple[ShowerGenerator, list[Path]]:
    """A generator on the data's grid, and all the files that an output must not replace."""
    grid = dataset.require_grid("a generator")
    generator, files = resolve_model(model, ShowerGenerator)
    if grid not in (generator.grid, generator.grid.voxels()):
        raise InputError(f"{dataset.name}: has {grid}, but the model's grid has {generator.grid}")
    return generator, [*files, *dataset.paths]
