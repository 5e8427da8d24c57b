"""Scores a result against truth, for either job."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.geometry import PixelMap
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.opening import Source, expand_paths, open_files, read_as_trained
from pyg_hep.io.origin import in_job_order
from pyg_hep.io.outputs import PathLike, atomic_files, real_path
from pyg_hep.io.predictions import HeadRecord, Predictions
from pyg_hep.io.replacing import require_own_output
from pyg_hep.metrics import EventScores, HeadScore, SegmentationScores, ShowerSample
from pyg_hep.metrics.curves import ProngCurves
from pyg_hep.progress import progress_bar
from pyg_hep.prong_table import describe_prongs
from pyg_hep.schema import EVENT_TRUTH

__all__ = ["evaluate"]

_FORMAT_VERSION = 1
_METRICS_FILE = "metrics.json"
_SEGMENTATION_FIGURES = "calibration", "confusion", "efficiency_purity", "prong_size", "energy"
_SHOWER_FIGURES = "layer_maps", "response", "distributions", "cell_distributions"

# Figures by name, drawn with the `plot` module, which is slow to import and often not needed.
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
    dataset = open_files(truth)
    results = _named(result)
    inputs = [*dataset.inputs, *expand_paths(list(results.values()))]
    are_showers = not isinstance(dataset.geometry, PixelMap)
    possible = _SHOWER_FIGURES if are_showers else _SEGMENTATION_FIGURES
    if out is not None:
        require_own_output(Path(out, _METRICS_FILE), "evaluate", "JSON", overwrite, inputs)
        for name in possible:
            require_own_output(Path(out, f"{name}.png"), "evaluate", "an image", overwrite, inputs)
    score = _score_showers if are_showers else _score_segmentation
    scores, draw = score(dataset, results, progress)
    metrics = {"format_version": _FORMAT_VERSION, **scores}
    if out is not None:
        from pyg_hep import plot

        figures = draw(plot)
        names = [f"{name}.png" for name in figures]
        with atomic_files(out, [*names, _METRICS_FILE], inputs) as scratch:
            (scratch / _METRICS_FILE).write_text(json.dumps(metrics, indent=2) + "\n")
            for name, figure in zip(names, figures.values(), strict=True):
                plot.save_figure(figure, scratch / name)
        for name in set(possible) - figures.keys():
            (real_path(out) / f"{name}.png").unlink(missing_ok=True)  # it shows an earlier result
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
    predictions = Predictions(expand_paths(list(results.values())))
    hits = int(dataset.sizes.sum())
    reading = predictions.reading
    dataset = read_as_trained(dataset, predictions.classes, reading.classes, reading.of_units())
    learned = [head.truth for head in predictions.heads.values() if dataset.has_feature(head.truth)]
    dataset = dataset.with_features(learned, "scoring")
    head_scores = {name: HeadScore(name) for name in predictions.heads}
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
    scores = SegmentationScores(classes)
    curves = ProngCurves()
    space = predictions.space
    views = len(dataset.views)
    has_truth = "vertex" in dataset.optional
    scores_events = has_truth and predictions.events is not None
    events = EventScores(space.pixel, space.detector)
    row = 0
    first = 0
    with progress_bar(progress, "scoring", len(dataset)) as bar:
        for stored in dataset.blocks():
            probability, prong = predictions.read(row, stored)
            block = dataset.as_seen(stored)
            if not np.array_equal(block.sizes, stored.sizes):
                raise InputError(f"{dataset.name}: its transform adds or drops hits")
            truth = block.hits["y"], block.hits["prong"]
            matches = scores.update(block.event, *truth, probability[:, order], prong)
            curves.update(matches, block.events["energy"] if has_truth else None)
            if scores_events:
                *found, centre = predictions.read_events(first, block.events["event_id"], views)
                # A vertex that was found among hits that a transform had moved cannot be scored.
                moved = (np.abs(centre - block.centres()) > np.array(space.pixel) / 2).any(axis=1)
                block.events["vertex"] = np.where(
                    moved[:, None, None], np.nan, block.events["vertex"]
                )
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
            for name, head in predictions.heads.items():
                if len(learned_truth := _truth_of(head, block)):
                    start = row if head.per == "hit" else first
                    result = predictions.read_head(name, start, len(learned_truth))
                    head_scores[name].update(result, learned_truth)
            row = row + len(block.event)
            first = first + len(block.sizes)
            bar.update(len(block.sizes))
    summary = {"events": len(dataset), "hits": hits, **scores.summary()}
    summary |= events.summary() | curves.medians() if scores_events else {}
    for score in head_scores.values():
        summary |= score.headline()
    summary["by_prong_size"] = curves.by_size()
    if has_truth:
        summary["by_energy"] = curves.by_energy() | summary.get("by_energy", {})

    def draw(plot: ModuleType) -> dict[str, Any]:
        figures = {
            "calibration": plot.plot_calibration(scores),
            "confusion": plot.plot_confusion(scores),
            "efficiency_purity": plot.plot_efficiency_purity(scores),
            "prong_size": plot.plot_score_curves(summary["by_prong_size"], "True prong's hits"),
        }
        if has_truth:
            energy = "True neutrino energy (GeV)"
            figures["energy"] = plot.plot_score_curves(summary["by_energy"], energy)
        return figures

    return summary, draw


def _truth_of(head: HeadRecord, block: HitColumns) -> NDArray:
    """What an extra head learned, or no rows if the data lacks it."""
    if head.per == "event" and head.truth in block.events:
        return block.events[head.truth]
    if head.per == "hit" or head.truth not in block.hits:
        return block.hits.get(head.truth, np.empty(0))
    truth = np.full(len(block.sizes), np.nan)
    np.fmax.at(truth, block.event, block.hits[head.truth].ravel())
    return truth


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
            "layer_maps": plot.plot_layer_maps(truth, samples),
            "response": plot.plot_response(truth, samples),
            "distributions": plot.plot_distributions(truth.voxels, voxels),
        }
        if truth.cells and cells:
            figures["cell_distributions"] = plot.plot_distributions(truth.cells, cells)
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
