"""Scores of whole events: their vertex, class and energy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Detector
from pyg_hep.metrics.curves import ENERGY_EDGES
from pyg_hep.schema import EVENT_CLASSES, NONE

__all__ = ["EventScores"]

_NEAR_CM = 1.0
_NEAR_PIXELS = 3.0
_NEUTRAL_CURRENT = EVENT_CLASSES.index("nc")


class EventScores:
    """Keeps five numbers an event.

    Args:
        pixel: The size of a pixel in the units of `pos`.
        detector: With it, a vertex misses by centimetres in space. Without it, by pixels, as the
            root mean square over the views.
    """

    def __init__(self, pixel: tuple[float, float], detector: Detector | None) -> None:
        self.pixel = pixel
        self.detector = detector
        self.unit = "pixels" if detector is None else "cm"
        # A detector whose cells are larger than a centimetre is judged by its cells.
        self.near = _NEAR_PIXELS
        if detector is not None:
            self.near = max(_NEAR_CM, *np.multiply(detector.pitch, pixel).round())
        self._rows = [np.empty((0, 5))]

    def update(
        self,
        vertex: NDArray,
        label: NDArray,
        energy: NDArray,
        found_vertex: NDArray,
        probability: NDArray,
        found_energy: NDArray,
    ) -> None:
        """Add events: their truth, and then the estimates. Unknown truth is NaN or -1."""
        steps = found_vertex.astype(np.float64) - vertex
        if self.detector is None:
            seen = np.isfinite(steps).all(axis=2).sum(axis=1)
            squares = np.nansum((steps / self.pixel) ** 2, axis=(1, 2))
            miss = np.where(seen, np.sqrt(squares / np.maximum(seen, 1)), np.nan)
        else:
            miss = np.linalg.norm(self.detector.displacement(steps), axis=1)
        # A vertex that was not found counts as the worst miss.
        miss = np.where(np.isfinite(vertex).all(axis=(1, 2)), np.nan_to_num(miss, nan=1e30), np.nan)
        energy = np.where(energy > 0, energy, np.nan)
        guess = probability.argmax(axis=1)
        self._rows.append(np.column_stack([miss, label, guess, energy, found_energy / energy - 1]))

    def headline(self) -> dict[str, float | None]:
        """The scores of all events. One that the sample cannot define is None."""
        return self._scores(np.concatenate(self._rows))

    def summary(self) -> dict[str, Any]:
        """`headline`, the confusion of classes, and the scores in bins of true energy."""
        rows = np.concatenate(self._rows)
        label, guess = rows[rows[:, 1] != NONE, 1:3].T.astype(int)
        count = len(EVENT_CLASSES)
        confusion = np.bincount(label * count + guess, minlength=count**2).reshape(count, count)
        place = np.where(np.isnan(rows[:, 3]), NONE, np.digitize(rows[:, 3], ENERGY_EDGES[1:-1]))
        bins = [self._scores(rows[place == number]) for number in range(len(ENERGY_EDGES) - 1)]
        return self._scores(rows) | {
            "event_classes": list(EVENT_CLASSES),
            "event_confusion_matrix": confusion.tolist(),
            "by_energy": {name: [own[name] for own in bins] for name in bins[0]},
        }

    def _scores(self, rows: NDArray) -> dict[str, float | None]:
        miss, label, guess, _, error = rows.T
        miss = miss[~np.isnan(miss)]
        # In a neutral current the neutrino carries an unknown energy away.
        error = error[(label != NONE) & (label != _NEUTRAL_CURRENT) & ~np.isnan(error)]
        return {
            f"vertex_median_{self.unit}": _or_none(np.median, miss),
            f"vertex_within_{self.near:g}{self.unit}": _or_none(np.mean, miss < self.near),
            "flavour_accuracy": _or_none(np.mean, (guess == label)[label != NONE]),
            "cc_energy_error_68": _or_none(lambda e: np.quantile(np.abs(e), 0.68), error),
        }


def _or_none(statistic: Any, values: NDArray) -> float | None:
    return float(statistic(values)) if len(values) else None
