"""Turns a call's `model` argument into a model that suits the data."""

import copy
from pathlib import Path

from torch_geometric.data import HeteroData
from torch_geometric.transforms import Compose

from pyg_hep.data import EventDataset, Source, open_dataset
from pyg_hep.devices import choose_device
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Calorimeter, Cylinder
from pyg_hep.io.formats.calo_challenge import NeedsBinning
from pyg_hep.io.opening import open_with_known_binning
from pyg_hep.io.outputs import PathLike
from pyg_hep.models import Model, Segmenter, ShowerGenerator
from pyg_hep.pretrained import bundled_segmenter, load_model, model_path
from pyg_hep.pretrained.bundled import default_generators
from pyg_hep.workflows.suitability import require_same_units

__all__ = ["generator_for", "resolve_model", "segmenter_for"]


_JOBS = {Segmenter: "segment events", ShowerGenerator: "generate showers"}


def resolve_model[Kind: (Segmenter, ShowerGenerator)](
    model: Model | PathLike, kind: type[Kind], device: str | None = None
) -> tuple[Kind, list[Path]]:
    """A model of the right kind, and its file, which an output must not replace.

    With no `device`, a model stays where it is, and a file is loaded onto the GPU if there is one.
    """
    files = [] if isinstance(model, Model) else [model_path(model)]
    found = model if isinstance(model, Model) else load_model(model)
    if not isinstance(found, kind):
        name = model if files else "the model"
        raise InputError(f"{name}: is a {type(found).__name__}, so it cannot {_JOBS[kind]}")
    return found.to(choose_device(device)) if files or device else found, files


def segmenter_for(
    dataset: EventDataset, model: Model | PathLike | None, device: str | None = None
) -> tuple[Segmenter, EventDataset, list[Path]]:
    """A segmenter that suits the data, the data with its features, and the files that are read.

    With no `model`, it is the bundled one for the data's views.
    """
    size = dataset.require_map("a segmenter")
    with naming(dataset.name):
        model = bundled_segmenter(dataset.views) if model is None else model
    segmenter, files = resolve_model(model, Segmenter, device)
    if segmenter.views != dataset.views:
        raise InputError(
            f"{dataset.name}: has the views {', '.join(dataset.views)}, "
            f"but the model expects {', '.join(segmenter.views)}"
        )
    stated = None not in (size.planes, segmenter.geometry.planes)
    if not segmenter.backbone.sees_only_offsets and stated and size != segmenter.geometry:
        raise InputError(f"{dataset.name}: has {size}, but the model has {segmenter.geometry}")
    dataset = dataset.with_features(segmenter.features, str(model) if files else "the model")
    if dataset.options.pos_scale is not None and segmenter.normalization.whole_positions:
        dataset = copy.copy(dataset)
        dataset.transform = Compose([_round_positions, *filter(None, [dataset.transform])])
    require_same_units(dataset, segmenter)
    return segmenter, dataset, [*files, *dataset.inputs]


def _round_positions(event: HeteroData) -> HeteroData:
    for hits in event.node_stores:
        hits.pos = hits.pos.round()
    return event


def generator_for(
    data: Source, model: Model | PathLike | None, device: str | None = None
) -> tuple[ShowerGenerator, EventDataset, list[Path]]:
    """A generator on the data's grid, the open data, and the files that are read.

    With no `model`, it is the bundled one for the data's calorimeter. A file that stores no
    binning gets the generator's.
    """
    offered = default_generators() if model is None else [model]
    generators = [resolve_model(each, ShowerGenerator, device) for each in offered]
    grids = [generator.grid for generator, _ in generators]
    if model is None:
        offer = " and ".join(f"{name} has {own}" for name, own in zip(offered, grids, strict=True))
        offer += "; train a model, and name it with --model"
    else:
        offer = f"the model's grid has {grids[0]}"
    try:
        dataset = open_dataset(open_with_known_binning(data, grids))
    except NeedsBinning as error:
        found = f"{error.path}: has {error.voxels:,} voxels a shower"
        raise InputError(f"{found}, but {offer}") from None
    grid = dataset.require_showers("a generator")
    for generator, files in generators:
        if _has_cells_of(dataset, generator.grid):
            return generator, dataset, [*files, *dataset.inputs]
    raise InputError(f"{dataset.name}: has {grid}, but {offer}")


def _has_cells_of(dataset: EventDataset, grid: Calorimeter) -> bool:
    """A cylinder's threshold is only an option for reading, so it counts if the user gave one."""
    own = dataset.geometry
    if isinstance(own, Cylinder) and dataset.options.threshold is None:
        own = own.model_copy(update={"threshold": grid.threshold})
    return own in (grid, grid.voxels())
