"""Draws one event or shower of a file."""

from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import NDArray
from torch_geometric.data import HeteroData

from pyg_hep.data import EventDataset, Source, open_dataset
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Grid
from pyg_hep.io.outputs import PathLike
from pyg_hep.models import Model
from pyg_hep.models.generation.showers import showers_on_grid
from pyg_hep.pretrained import DEFAULT_SEGMENTER
from pyg_hep.workflows.models import generator_for, segmenter_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["show"]


def show(
    data: Source,
    event: int = 0,
    out: PathLike | None = None,
    model: Model | PathLike | None = "default",
) -> "Figure":
    """Draw an event's views, with true classes and prongs above predicted ones, or a shower.

    Args:
        data: Files, as for `open_dataset`, or an open data set. They need no truth.
        event: The event's position in the data, from 0. The title gives its identifier.
        out: A .png, .pdf, .svg or .jpg file to write.
        model: A model, anything that `load_model` takes, or None to draw only the file. The
            default is `nova-hpst` for events, and None for showers. A generator draws its own
            shower of the same particle below the file's.
    """
    from pyg_hep import plot  # matplotlib is slow to import

    dataset = open_dataset(data)
    if not 0 <= event < len(dataset):
        raise InputError(
            f"{dataset.name}: has {len(dataset):,} events, counted from 0, so no event {event}"
        )
    if isinstance(dataset.geometry, Grid):
        rows, inputs = _showers(dataset, event, None if model == "default" else model)
        figure = plot.plot_showers(rows)
    else:
        hits, inputs = _segmented(
            dataset, event, DEFAULT_SEGMENTER if model == "default" else model
        )
        figure = plot.plot_event(hits, dataset.classes, f"Event {_place(dataset, hits)}")
    if out is not None:
        plot.save_figure(figure, out, inputs)
    return figure


def _segmented(
    dataset: EventDataset, event: int, model: Model | PathLike | None
) -> tuple[HeteroData, list[Path]]:
    if model is None:
        return dataset[event], dataset.paths
    segmenter, inputs = segmenter_for(dataset, model)
    if segmenter.classes != dataset.classes:
        raise InputError(
            f"{dataset.name}: has the classes {', '.join(dataset.classes)}, "
            f"but the model has {', '.join(segmenter.classes)}"
        )
    return segmenter.annotate(dataset[event]), inputs


def _showers(
    dataset: EventDataset, event: int, model: Model | PathLike | None
) -> tuple[dict[str, tuple[Grid, NDArray, NDArray]], list[Path]]:
    """The grid, cells and energies under each title."""
    shower, grid = dataset[event], dataset.require_grid("drawing")
    with naming(dataset.name):
        particle, cells = showers_on_grid(shower, grid)
    momentum, theta = float(particle.momentum), float(particle.theta)
    title = f"Shower {_place(dataset, shower)}: {momentum:.3g} GeV at {theta:.1f}\N{DEGREE SIGN}"
    rows = {title: (grid, *cells.numpy()[1:])}
    if model is None:
        return rows, dataset.paths
    generator, files = generator_for(dataset, model)
    with naming(dataset.name):
        _, (_, cell, energy) = generator.draw(*particle, seed=0, first=event, steps=None)
    rows["Generated for the same particle"] = generator.output_grid, cell, energy
    return rows, files


def _place(dataset: EventDataset, data: HeteroData) -> str:
    return f"{int(data.event_id)} of {dataset.paths[int(data.file_id)].name}"
