"""Scores a result against truth, for either job."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyg_hep.errors import InputError
from pyg_hep.geometry import Geometry, PixelMap
from pyg_hep.io.formats.calo_challenge import NeedsBinning
from pyg_hep.io.opening import Source, expand_paths, open_files, open_with_known_binning
from pyg_hep.io.outputs import PathLike, atomic_files, real_path
from pyg_hep.io.replacing import is_own_output, require_own_output
from pyg_hep.workflows.score_segmentation import SegmentationScorer
from pyg_hep.workflows.score_showers import ShowerScorer

__all__ = ["evaluate"]

_FORMAT_VERSION = 1
_METRICS_FILE = "metrics.json"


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
    results = _named(result)
    dataset = open_with_known_binning(truth, _stored_geometries(results.values()))
    inputs = [*dataset.inputs, *expand_paths(list(results.values()))]
    kind = SegmentationScorer if isinstance(dataset.geometry, PixelMap) else ShowerScorer
    if out is not None:
        require_own_output(Path(out, _METRICS_FILE), "evaluate", "JSON", overwrite, inputs)
        for name in kind.FIGURES:
            require_own_output(Path(out, f"{name}.png"), "evaluate", "an image", overwrite, inputs)
    scorer = kind(dataset, results)
    scores = scorer.score(progress)
    metrics = {"format_version": _FORMAT_VERSION, **scores}
    if out is not None:
        from pyg_hep import plot

        figures = scorer.figures(scores)
        names = [f"{name}.png" for name in figures]
        with atomic_files(out, [*names, _METRICS_FILE], inputs) as scratch:
            (scratch / _METRICS_FILE).write_text(json.dumps(metrics, indent=2) + "\n")
            for name, figure in zip(names, figures.values(), strict=True):
                plot.save_figure(figure, scratch / name)
        for name in set(kind.FIGURES) - figures.keys():
            earlier = real_path(out) / f"{name}.png"
            if is_own_output(earlier, "evaluate", "an image"):
                earlier.unlink()  # it shows another result
    return metrics


def _stored_geometries(results: Iterable[PathLike]) -> Iterator[Geometry]:
    for result in results:
        try:
            yield open_files(expand_paths(result)[0]).geometry
        except NeedsBinning:
            continue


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
