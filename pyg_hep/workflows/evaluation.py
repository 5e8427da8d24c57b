"""Scores a result against truth, for either job."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pyg_hep.errors import InputError
from pyg_hep.geometry import PixelMap
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.opening import Source, expand_paths, open_files, with_options, with_trained_classes
from pyg_hep.io.origin import in_job_order
from pyg_hep.io.outputs import PathLike, atomic_files, real_path
from pyg_hep.io.predictions import Predictions
from pyg_hep.io.replacing import require_own_output
from pyg_hep.metrics import EventScores, SegmentationScores, ShowerSample
from pyg_hep.metrics.curves import ProngCurves
from pyg_hep.progress import progress_bar
from pyg_hep.prongs import describe_prongs
from pyg_hep.schema import EVENT_TRUTH

__all__ = ["evaluate"]

_FORMAT_VERSION = 1
_METRICS_FILE, _CELL_FIGURE = "metrics.json", "cell_distributions.png"
_ENERGY_FIGURE = "energy.png"

# Figures by file name, drawn with the `plot` module, which is slow to import and often not needed.
Figures = Callable[[ModuleType], dict[str, Any]]


def evaluate(
    truth: Source,
    result: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Score a segmentation against its truth, or generated showers against Geant4's.

    Args:
        truth: Files, as for `open_dataset`, or an open data set. They decide the job.
        result: What `predict` wrote for them, or what `generate` wrote. Several generators can be
            compared at once: give a list of files, or a file for each name. The files of a job
            array are one result: give them as one glob pattern.
        out: A folder for `metrics.json` and the figures.
        overwrite: Replace files in `out` even if they are not an earlier output of this call.
        progress: Show a progress bar.

    Returns:
        What `metrics.json` holds. A score that the sample cannot define is None.
    """
    dataset, results = open_files(truth), _named(result)
    inputs = [*dataset.inputs, *expand_paths(list(results.values()))]
    if out is not None:
        require_own_output(Path(out, _METRICS_FILE), "evaluate", "JSON", overwrite, inputs)
    score = _score_segmentation if isinstance(dataset.geometry, PixelMap) else _score_showers
    scores, draw = score(dataset, results, progress)
    metrics = {"format_version": _FORMAT_VERSION, **scores}
    if out is not None:
        from pyg_hep import plot

        figures, folder = draw(plot), real_path(out)
        may_replace = overwrite or (folder / _METRICS_FILE).exists()
        if not may_replace and (found := [n for n in figures if (folder / n).exists()]):
            raise InputError(
                f"{Path(out, found[0])}: exists, and is not an output of evaluate; "
                f"choose another folder, or give --overwrite"
            )
        with atomic_files(out, [*figures, _METRICS_FILE], inputs) as scratch:
            (scratch / _METRICS_FILE).write_text(json.dumps(metrics, indent=2) + "\n")
            for name, figure in figures.items():
                plot.save_figure(figure, scratch / name)
        optional = _CELL_FIGURE if "generators" in metrics else _ENERGY_FIGURE
        if may_replace and optional not in figures:
            (folder / optional).unlink(missing_ok=True)  # it shows an earlier result
    return metrics


def _named(result: PathLike | Sequence[PathLike] | Mapping[str, PathLike]) -> dict[str, PathLike]:
    if not result:
        raise InputError("expected at least one result to score")
    if isinstance(result, Mapping):
        return dict(result)
    paths = [result] if isinstance(result, str | os.PathLike) else result
    if len(set(map(real_path, paths))) < len(paths):
        raise InputError(f"{max(paths, key=list(paths).count)}: a result is listed twice")
    by_stem = {Path(path).stem: path for path in paths}
    return by_stem if len(by_stem) == len(paths) else {str(path): path for path in paths}


def _score_segmentation(
    dataset: EventFiles, results: dict[str, PathLike], progress: bool
) -> tuple[dict[str, Any], Figures]:
    dataset.require_map("scoring", truth=True)
    predictions, hits = Predictions(expand_paths(list(results.values()))), int(dataset.sizes.sum())
    dataset = with_trained_classes(dataset, predictions.classes, predictions.reading.classes)
    dataset = with_options(dataset, **predictions.reading.of_units() | dataset.options.of_units())
    known = dataset.with_classes(predictions.classes, str(next(iter(results.values()))))
    # Scores list the classes in the truth's order, and then any that only the model has.
    classes = tuple(dict.fromkeys([*dataset.classes, *known.classes]))
    order = [predictions.classes.index(name) for name in classes]
    if predictions.hits != hits:
        raise predictions.error(
            f"has {predictions.hits:,} rows, but {dataset.name} has {hits:,} hits"
        )
    if predictions.events not in (None, len(dataset)):
        raise predictions.error(
            f"has {predictions.events:,} events, but {dataset.name} has {len(dataset):,}"
        )
    scores, curves = SegmentationScores(classes), ProngCurves()
    space, views, has_truth = predictions.space, len(dataset.views), "vertex" in dataset.optional
    scores_events = has_truth and predictions.events is not None
    events, row, first = EventScores(space.pixel, space.detector), 0, 0
    with progress_bar(progress, "scoring", len(dataset)) as bar:
        for block in dataset.blocks():
            probability, prong = predictions.read(row, block)
            truth = block.hits["y"], block.hits["prong"]
            matches = scores.update(block.event, *truth, probability[:, order], prong)
            curves.update(matches, block.events["energy"] if has_truth else None)
            if scores_events:
                found = predictions.read_events(first, block.events["event_id"], views)
                events.update(*(block.events[name] for name in EVENT_TRUTH), *found)
                true_prongs, found_prongs = (
                    describe_prongs(
                        block.event, block.hits, own, probability, views, vertex, **dict(space)
                    )
                    for own, vertex in ((truth[1], block.events["vertex"]), (prong, found[0]))
                )
                unknown = np.isnan(block.events["vertex"]).any(axis=(1, 2))
                true_prongs.direction_3d[unknown[true_prongs.event]] = np.nan
                curves.update_geometry(matches, true_prongs, found_prongs)
            row, first = row + len(block.event), first + len(block.sizes)
            bar.update(len(block.sizes))
    summary = {"events": len(dataset), "hits": hits, **scores.summary()}
    summary |= events.summary() | curves.medians() if scores_events else {}
    summary["by_prong_size"] = curves.by_size()
    if has_truth:
        summary["by_energy"] = curves.by_energy() | summary.get("by_energy", {})

    def draw(plot: ModuleType) -> dict[str, Any]:
        figures = {
            "calibration.png": plot.plot_calibration(scores),
            "confusion.png": plot.plot_confusion(scores),
            "efficiency_purity.png": plot.plot_efficiency_purity(scores),
            "prong_size.png": plot.plot_score_curves(summary["by_prong_size"], "True prong's hits"),
        }
        if has_truth:
            energy = "True neutrino energy (GeV)"
            figures[_ENERGY_FIGURE] = plot.plot_score_curves(summary["by_energy"], energy)
        return figures

    return summary, draw


def _score_showers(
    dataset: EventFiles, results: dict[str, PathLike], progress: bool
) -> tuple[dict[str, Any], Figures]:
    dataset.require_grid("comparing", particles=False)
    dataset.require_fields("comparing", "momentum")
    options = dataset.options.model_dump(exclude_none=True)
    files = {name: open_files(path, **options) for name, path in results.items()}
    for data in files.values():
        in_job_order([reader.file for reader in data.readers], one_result=True)
    truth = _summarize(dataset)
    samples = {name: _summarize(data) for name, data in files.items()}
    for name, sample in samples.items():
        # On different grids or thresholds, a classifier would only learn the difference.
        if sample.voxels.grid != truth.voxels.grid:
            raise InputError(
                f"{files[name].name}: has {sample.grid}, but {dataset.name} has {truth.grid}"
            )
    most = max(sample.voxels.showers for sample in samples.values())
    with progress_bar(progress, "classifying", len(samples) + 1, unit=" samples") as bar:
        scores: dict[str, Any] = {"geant4": truth.compare_halves(most), "generators": {}}
        bar.update()
        for name, sample in samples.items():
            scores["generators"][name] = truth.compare(sample)
            bar.update()

    def draw(plot: ModuleType) -> dict[str, Any]:
        voxels = {name: sample.voxels for name, sample in samples.items()}
        cells = {name: sample.cells for name, sample in samples.items() if sample.cells}
        figures = {
            "layer_maps.png": plot.plot_layer_maps(truth, samples),
            "response.png": plot.plot_response(truth, samples),
            "distributions.png": plot.plot_distributions(truth.voxels, voxels),
        }
        if truth.cells and cells:
            figures[_CELL_FIGURE] = plot.plot_distributions(truth.cells, cells)
        return figures

    return scores, draw


def _summarize(dataset: EventFiles) -> ShowerSample:
    grid = dataset.require_grid("comparing", particles=False)
    if not len(dataset):
        raise InputError(f"{dataset.name}: has no showers to compare")
    sample = ShowerSample(grid, dataset.are_voxels, "theta" in dataset.optional)
    for block in dataset.blocks():
        unknown = np.full(len(block.sizes), np.nan)
        momentum, theta = (block.events.get(name, unknown) for name in ("momentum", "theta"))
        sample.update(momentum, theta, *dataset.cells(block, grid))
    return sample
