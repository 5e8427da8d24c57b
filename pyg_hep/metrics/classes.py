"""How well hits are classified."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.schema import NONE

__all__ = ["ClassScores"]

# Hits are counted in bins of log-odds, 0.00025 wide near even odds and coarser in the far tails.
_BINS = 1 << 18
_MAX_LOG_ODDS = 745.0
_LINEAR_RANGE = 6.0
_CALIBRATION_BINS = 10


class ClassScores:
    """One-versus-rest AUC, calibration and the confusion matrix, over hits with a true class."""

    def __init__(self, num_classes: int) -> None:
        self.confusion = np.zeros((num_classes, num_classes), np.int64)
        """Hits by (true class, predicted class)."""
        self.calibration = np.zeros((num_classes + 1, 3, _CALIBRATION_BINS))
        """In bins of probability: hits, their summed probability, and how many are of the class.
        The last row is for each hit's most probable class."""
        self._counts = np.zeros((num_classes, 2 * _BINS), np.int64)

    def update(self, label: NDArray, probability: NDArray) -> None:
        """Add hits: true classes (N,), with -1 for none, and probabilities (N, classes)."""
        known = label != NONE
        label = label[known]
        probability = probability[known].T.astype(np.float64, order="C")
        np.add.at(self.confusion, (label, probability.argmax(axis=0)), 1)
        shares = probability / probability.sum(axis=0)
        best = probability.argmax(axis=0)
        claims = zip([*shares, shares.max(axis=0)], [*range(len(shares)), best], strict=True)
        for sums, (share, claimed) in zip(self.calibration, claims, strict=True):
            bins = np.minimum(share * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
            sums += [
                np.bincount(bins, w, _CALIBRATION_BINS) for w in (None, share, label == claimed)
            ]
        for number, counts in enumerate(self._counts):
            rest = np.delete(probability, number, axis=0).sum(axis=0)
            with np.errstate(divide="ignore"):
                log_odds = np.log(probability[number]) - np.log(rest)
            spread = np.arcsinh(log_odds / _LINEAR_RANGE) / np.arcsinh(
                _MAX_LOG_ODDS / _LINEAR_RANGE
            )
            bins = ((spread.clip(-1, 1) + 1) / 2 * (_BINS - 1)).astype(np.int64)
            np.add.at(counts, bins + _BINS * (label == number), 1)

    def auc(self) -> NDArray:
        """Each class's AUC against the rest. It is NaN if either side has no hit."""
        negative, positive = np.split(self._counts.astype(np.float64), 2, axis=1)
        ordered_pairs = (positive * (negative.cumsum(axis=1) - negative / 2)).sum(axis=1)
        with np.errstate(invalid="ignore"):
            return ordered_pairs / (positive.sum(axis=1) * negative.sum(axis=1))

    def calibration_errors(self) -> NDArray:
        """The mean gap between probability and frequency, for each class and for the best."""
        hits, expected, found = self.calibration.transpose(1, 0, 2)
        with np.errstate(invalid="ignore"):
            return np.abs(expected - found).sum(axis=1) / hits.sum(axis=1)

    def weighted_auc(self) -> float:
        """The mean AUC of the classes that have one, weighted by their hits."""
        auc = self.auc()
        hits = self.confusion.sum(axis=1)
        defined = ~np.isnan(auc)
        return float(np.average(auc[defined], weights=hits[defined])) if defined.any() else np.nan
