"""Reads predictions in step with their truth, and scores them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.opening import expand_paths, read_as_trained
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.predictions import HeadRecord, Predictions
from pyg_hep.metrics import EventScores, HeadScore, SegmentationScores
from pyg_hep.metrics.curves import ProngCurves
from pyg_hep.progress import progress_bar
from pyg_hep.prong_table import describe_prongs
from pyg_hep.schema import EVENT_TRUTH

__all__ = ["SegmentationScorer"]


class SegmentationScorer:
    """Call `score`, and then `figures` if they are wanted."""

    FIGURES = "calibration", "confusion", "efficiency_purity", "prong_size", "energy"
    """All that it may draw."""

    def __init__(self, truth: EventFiles, results: Mapping[str, PathLike]) -> None:
        truth.require_map("scoring", truth=True)
        predictions = Predictions(expand_paths(list(results.values())))
        reading = predictions.reading
        truth = read_as_trained(truth, predictions.classes, reading.classes, reading.of_units())
        learned = [own.truth for own in predictions.heads.values() if truth.has_feature(own.truth)]
        truth = truth.with_features(learned, "scoring")
        as_predicted = truth.with_classes(predictions.classes, str(next(iter(results.values()))))
        _require_same_size(truth, predictions)
        # Scores list the classes in the truth's order, and then any that only the model has.
        classes = tuple(dict.fromkeys([*truth.classes, *as_predicted.classes]))

        self._truth = truth
        self._predictions = predictions
        self._class_order = [predictions.classes.index(name) for name in classes]
        self._has_event_truth = "vertex" in truth.optional
        self._scores_events = self._has_event_truth and predictions.events is not None
        self._hit_scores = SegmentationScores(classes)
        self._event_scores = EventScores(predictions.space.pixel, predictions.space.detector)
        self._head_scores = {name: HeadScore(name) for name in predictions.heads}
        self._curves = ProngCurves()

    def score(self, progress: bool) -> dict[str, Any]:
        """What `metrics.json` holds."""
        first_hit = 0
        first_event = 0
        with progress_bar(progress, "scoring", len(self._truth)) as bar:
            for block in self._truth.blocks():
                self._add(block, first_hit, first_event)
                first_hit += len(block.event)
                first_event += len(block.sizes)
                bar.update(len(block.sizes))

        summary = {"events": first_event, "hits": first_hit, **self._hit_scores.summary()}
        if self._scores_events:
            summary |= self._event_scores.summary() | self._curves.medians()
        for head_score in self._head_scores.values():
            summary |= head_score.headline()
        summary["by_prong_size"] = self._curves.by_size()
        if self._has_event_truth:
            summary["by_energy"] = self._curves.by_energy() | summary.get("by_energy", {})
        return summary

    def figures(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        """By name, for what `score` gave."""
        from pyg_hep import plot  # matplotlib is slow to import

        figures = {
            "calibration": plot.plot_calibration(self._hit_scores),
            "confusion": plot.plot_confusion(self._hit_scores),
            "efficiency_purity": plot.plot_efficiency_purity(self._hit_scores),
            "prong_size": plot.plot_score_curves(summary["by_prong_size"], "True prong's hits"),
        }
        if self._has_event_truth:
            label = "True neutrino energy (GeV)"
            figures["energy"] = plot.plot_score_curves(summary["by_energy"], label)
        return figures

    def _add(self, stored: HitColumns, first_hit: int, first_event: int) -> None:
        probability, prong = self._predictions.read(first_hit, stored)
        block = self._truth.as_seen(stored)
        if not np.array_equal(block.sizes, stored.sizes):
            raise InputError(f"{self._truth.name}: its transform adds or drops hits")
        truth = block.hits["y"], block.hits["prong"]
        ordered = probability[:, self._class_order]
        matches = self._hit_scores.update(block.event, *truth, ordered, prong)
        self._curves.update(matches, block.events["energy"] if self._has_event_truth else None)

        if self._scores_events:
            true_vertex, found_vertex = self._add_events(block, first_event)
            true_prongs = self._described(block, block.hits["prong"], probability, true_vertex)
            found_prongs = self._described(block, prong, probability, found_vertex)
            # With no true vertex, a prong's start cannot be told from its end.
            unknown = np.isnan(true_vertex).any(axis=(1, 2))
            true_prongs.direction_3d[unknown[true_prongs.event]] = np.nan
            self._curves.update_geometry(matches, true_prongs, found_prongs)

        for name, head in self._predictions.heads.items():
            learned = _truth_of(head, block)
            if len(learned):
                first = first_hit if head.per == "hit" else first_event
                result = self._predictions.read_head(name, first, len(learned))
                self._head_scores[name].update(result, learned)

    def _add_events(self, block: HitColumns, first_event: int) -> tuple[NDArray, NDArray]:
        """Returns the true vertices and the found ones."""
        views = len(self._truth.views)
        *found, centre = self._predictions.read_events(first_event, block.events["event_id"], views)
        vertex, *other_truth = (block.events[name] for name in EVENT_TRUTH)
        # A vertex that was found among hits that a transform had moved cannot be scored.
        half_pixel = np.array(self._predictions.space.pixel) / 2
        moved = (np.abs(centre - block.centres()) > half_pixel).any(axis=1)
        vertex = np.where(moved[:, None, None], np.nan, vertex)
        self._event_scores.update(vertex, *other_truth, *found)
        return vertex, found[0]

    def _described(
        self, block: HitColumns, prong: NDArray, probability: NDArray, vertex: NDArray
    ) -> Any:
        views = len(self._truth.views)
        space = dict(self._predictions.space)
        return describe_prongs(block.event, block.hits, prong, probability, views, vertex, **space)


def _require_same_size(truth: EventFiles, predictions: Predictions) -> None:
    hits = int(truth.sizes.sum())
    if predictions.hits != hits:
        raise predictions.error(
            f"has {predictions.hits:,} rows, but {truth.name} has {hits:,} hits"
        )
    if predictions.events not in (None, len(truth)):
        raise predictions.error(
            f"has {predictions.events:,} events, but {truth.name} has {len(truth):,}"
        )


def _truth_of(head: HeadRecord, block: HitColumns) -> NDArray:
    """What an extra head learned, or no rows if the data lacks it."""
    if head.per == "event" and head.truth in block.events:
        return block.events[head.truth]
    if head.per == "hit" or head.truth not in block.hits:
        return block.hits.get(head.truth, np.empty(0))
    truth = np.full(len(block.sizes), np.nan)
    np.fmax.at(truth, block.event, block.hits[head.truth].ravel())
    return truth
