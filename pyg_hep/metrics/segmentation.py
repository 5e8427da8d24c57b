"""All scores of a segmentation."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from pyg_hep.metrics.classes import ClassScores
from pyg_hep.metrics.prong_matching import Matches, ProngScores

__all__ = ["SegmentationScores"]


class SegmentationScores:
    """Call `update` with whole events as often as needed, then read `summary`."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self.class_names = tuple(class_names)
        self.classes = ClassScores(len(class_names))
        self.prongs = ProngScores(len(class_names))

    def update(
        self,
        event: NDArray,
        true_class: NDArray,
        true_prong: NDArray,
        class_probability: NDArray,
        prong: NDArray,
    ) -> Matches:
        """Add hits. `event` counts the events of this call from 0."""
        self.classes.update(true_class, class_probability)
        return self.prongs.update(event, true_class, true_prong, prong)

    def headline(self) -> dict[str, float | None]:
        """The four overall scores. One that the sample cannot define is None."""
        confusion = self.classes.confusion
        prongs = self.prongs
        return {
            "ovr_auc": _defined(self.classes.weighted_auc()),
            "class_accuracy": _share(confusion.trace(), int(confusion.sum())),
            "segmentation_accuracy": _share(prongs.matched_hits, prongs.prong_hits),
            "noise_rejection": _share(prongs.rejected_hits, prongs.noise_hits),
        }

    def summary(self) -> dict[str, Any]:
        """The headline, each class's scores and the confusion matrix, as plain values."""
        auc = self.classes.auc()
        (efficiency, purity) = self.prongs.means()
        errors = self.classes.calibration_errors()
        by_class = {
            name: {
                "hits": int(self.classes.confusion[number].sum()),
                "prongs": int(self.prongs.histograms[0, number].sum()),
                "auc": _defined(auc[number]),
                "calibration_error": _defined(errors[number]),
                "completeness": _share(*self.prongs.completeness[:, number]),
                "efficiency": _defined(efficiency[number]),
                "purity": _defined(purity[number]),
            }
            for number, name in enumerate(self.class_names)
        }
        confusion = self.classes.confusion.tolist()
        overall = {
            "completeness": _share(*self.prongs.completeness.sum(axis=1)),
            "adjusted_rand_index": _share(*self.prongs.rand_index),
            **self.headline(),
            "calibration_error": _defined(errors[-1]),
        }
        return {**overall, "classes": by_class, "confusion_matrix": confusion}


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
