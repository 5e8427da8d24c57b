"""Says what files hold."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import naming
from pyg_hep.geometry import Calorimeter, FreeCells, PixelMap
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.opening import Source, open_files
from pyg_hep.io.species import name_of
from pyg_hep.progress import progress_bar
from pyg_hep.schema import EVENT_CLASSES

__all__ = ["info"]

_SHOWER_FIELDS = {"momentum": "momentum_gev", "theta": "theta_degrees", "phi": "phi_degrees"}


def info(data: Source, *, progress: bool = True) -> dict[str, Any]:
    """Read and check every hit, and sum up the events, their hits and their truth.

    Args:
        data: Files, as for `open_dataset`, or an open data set.
        progress: Show a progress bar.
    """
    dataset = open_files(data)
    counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    by_event: dict[str, list[NDArray]] = defaultdict(list)
    corners = []
    with progress_bar(progress, "reading", len(dataset)) as bar:
        for block in dataset.blocks():
            for field, values in _event_values(dataset, block).items():
                by_event[field].append(values)
            for field, (names, number) in _hit_kinds(dataset, block).items():
                for name, hits in zip(
                    names, np.bincount(number, minlength=len(names)), strict=True
                ):
                    counts[field][name] += int(hits)
            for number in block.events.get("event_class", ()):
                counts["events_by_class"][(*EVENT_CLASSES, "unknown")[number]] += 1
            for code in block.events.get("pdg", ()):
                counts["showers_by_particle"][name_of(code)] += 1
            if len(pos := block.hits["pos"]):
                corners += [[along.min() for along in pos.T], [along.max() for along in pos.T]]
            bar.update(len(block.sizes))
    return {
        "format": dataset.format,
        "geometry": str(dataset.geometry),
        "files": len(dataset.paths),
        "events": len(dataset),
        "hits": int(dataset.sizes.sum()),
        **({"features": list(dataset.features)} if dataset.features else {}),
        **{field: _spread(np.concatenate(parts)) for field, parts in by_event.items()},
        **{field: dict(by_name) for field, by_name in counts.items()},
        **_extent(dataset, np.array(corners)),
    }


def _event_values(dataset: EventFiles, block: HitColumns) -> dict[str, NDArray]:
    events = len(block.sizes)
    hits = block.hits
    values = {"hits_an_event": block.sizes}
    total = np.bincount(block.event, hits["x"][:, 0], events)
    if isinstance(dataset.geometry, Calorimeter):
        with naming(dataset.name):
            dataset.geometry.locate(hits["pos"])
    if not isinstance(dataset.geometry, PixelMap):
        particle = {f: block.events[k] for k, f in _SHOWER_FIELDS.items() if k in block.events}
        return values | {"energy_gev": total} | particle
    values["value_an_event"] = total
    if "prong" in hits:
        values["prongs_an_event"] = block.count_prongs()
    return values


def _hit_kinds(dataset: EventFiles, block: HitColumns) -> dict[str, tuple[Any, NDArray]]:
    kinds = {}
    if len(dataset.views) > 1:
        kinds["hits_by_view"] = dataset.views, block.hits["view"]
    if "y" in block.hits:
        names = (*dataset.classes, "unlabelled")
        kinds["hits_by_class"] = names, block.hits["y"] % len(names)
    return kinds


def _extent(dataset: EventFiles, corners: NDArray) -> dict[str, dict[str, float]]:
    """Where the hits lie, if the geometry does not say."""
    axes = {FreeCells(): ("x_mm", "y_mm", "z_mm"), PixelMap(): ("planes", "cells")}
    named = zip(axes.get(dataset.geometry, ()), corners.T, strict=False)
    return {name: {"min": at.min().item(), "max": at.max().item()} for name, at in named}


def _spread(values: NDArray) -> dict[str, float]:
    return {"min": values.min().item(), "mean": values.mean().item(), "max": values.max().item()}
