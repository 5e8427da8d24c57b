"""Draws one event or shower of a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from torch_geometric.data import HeteroData

from pyg_hep.data import EventDataset, Source, open_dataset
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Calorimeter, FreeCells, PixelMap
from pyg_hep.io.opening import open_with_known_binning, read_as_trained
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.replacing import require_own_output
from pyg_hep.io.species import UNKNOWN, Particle, name_of
from pyg_hep.models import Model, Segmenter, ShowerGenerator
from pyg_hep.models.generation.cells import showers_on_grid
from pyg_hep.schema import CELL, IDENTIFIERS
from pyg_hep.workflows.models import generator_for, resolve_model, segmenter_for
from pyg_hep.workflows.suitability import require_whole_pixels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["show"]


def show(
    data: Source,
    event: int = 0,
    out: PathLike | None = None,
    model: Model | PathLike | None = "default",
    *,
    particle: Particle | None = None,
    zoom: bool = True,
    overwrite: bool = False,
) -> Figure:
    """Draw an event's views, with true classes and prongs above predicted ones, or a shower.

    Args:
        data: Files, as for `open_dataset`, or an open data set. They need no truth.
        event: The event's position in the data, from 0. The title gives its identifier.
        out: A .png, .pdf, .svg or .jpg file to write.
        model: A model, anything that `load_model` takes, or None to draw only the file. The
            default is the bundled segmenter that suits the data, if there is one. A generator
            draws its own shower of the same particle below the file's.
        particle: The name or PDG code of the shower's particle, if its file stores none.
        zoom: Show only the region of the interaction, and not all hits.
        overwrite: Replace `out` even if it is not one of our figures.
    """
    from pyg_hep import plot  # matplotlib is slow to import

    dataset = open_dataset(open_with_known_binning(data, _grid_of(model))).with_particle(particle)
    if not 0 <= event < len(dataset):
        raise InputError(
            f"{dataset.name}: has {len(dataset):,} events, counted from 0, so no event {event}"
        )
    if isinstance(dataset.geometry, PixelMap):
        chosen = _default_segmenter(dataset) if model == "default" else model
        hits, classes, inputs = _segmented(dataset, event, chosen)
        figure = plot.plot_event(hits, classes, f"Event {_place(dataset, hits)}", zoom)
    else:
        rows, inputs = _showers(dataset, event, None if model == "default" else model)
        figure = plot.plot_showers(rows)
    if out is not None:
        require_own_output(out, "show", "an image", overwrite, inputs)
        plot.save_figure(figure, out, inputs)
    return figure


def _grid_of(model: Model | PathLike | None) -> Iterator[Calorimeter]:
    """The model is loaded only if a file of showers needs its binning."""
    if model not in (None, "default"):
        yield resolve_model(model, ShowerGenerator)[0].grid


def _default_segmenter(dataset: EventDataset) -> Segmenter | None:
    """The bundled one for these views, if it suits the data."""
    try:
        segmenter = segmenter_for(dataset, None)[0]
        dataset.with_classes(segmenter.classes, "the model")
    except InputError:
        return None
    return segmenter


def _segmented(
    dataset: EventDataset, event: int, model: Model | PathLike | None
) -> tuple[HeteroData, tuple[str, ...], list[Path]]:
    if model is None:
        return dataset[event], dataset.classes, dataset.inputs
    segmenter = resolve_model(model, Segmenter)[0]
    dataset = read_as_trained(dataset, segmenter.classes, segmenter.labels)
    segmenter, dataset, inputs = segmenter_for(dataset, model)
    require_whole_pixels(dataset, dataset.as_seen(dataset.columns([event])), segmenter)
    hits = dataset.with_classes(segmenter.classes, "the model")[event]
    return segmenter.annotate(hits), segmenter.classes, inputs


def _showers(
    dataset: EventDataset, event: int, model: Model | PathLike | None
) -> tuple[dict[str, tuple[Calorimeter | FreeCells, NDArray, NDArray]], list[Path]]:
    """The geometry, cells and energies under each title."""
    shower = dataset[event]
    grid = dataset.require_showers("drawing", particles=False)
    title = f"Shower {_place(dataset, shower)}"
    if "momentum" in shower:
        title += f": {float(shower.momentum):.3g} GeV"
    if (code := int(shower.get("pdg", UNKNOWN))) != UNKNOWN:
        title += f" {name_of(code)}"
    if "theta" in shower:
        title += f" at {float(shower.theta):.1f}\N{DEGREE SIGN}"
    cells = shower[CELL].pos.numpy()
    energy = shower[CELL].x[:, 0].numpy()
    if not isinstance(grid, FreeCells):
        with naming(dataset.name):
            _, cells, energy = grid.read_out(np.zeros(len(cells), int), grid.locate(cells), energy)
    rows = {title: (grid, cells, energy)}
    if model is None:
        return rows, dataset.inputs
    generator, _, files = generator_for(dataset, model)
    with naming(dataset.name):
        particle = showers_on_grid(shower, dataset.require_grid("drawing"))[0]
        drawn = generator.draw(*particle, seed=0, first=event, steps=None, pdg=code)
    _, cell, energy = drawn.cells
    rows["Generated for the same particle"] = generator.output_grid, cell, energy
    return rows, files


def _place(dataset: EventDataset, data: HeteroData) -> str:
    others = ", ".join(f"{name} {int(data[name])}" for name in IDENTIFIERS if name in data)
    number = f"{int(data.event_id)} ({others})" if others else int(data.event_id)
    return f"{number} of {dataset.paths[int(data.file_id)].name}"
