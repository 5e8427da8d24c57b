"""Classifiers that try to tell two samples apart. An AUC of 0.5 means that they cannot."""

import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["MIN_SHOWERS", "Auc", "strong_auc", "track_auc", "voxel_auc"]

_FOLDS = 3
MIN_SHOWERS = 50


class Auc(NamedTuple):
    """A cross-validated AUC, its standard error, and the showers used from each sample."""

    auc: float
    error: float
    showers: int


def voxel_auc(real: NDArray, other: NDArray) -> Auc | None:
    """The paper's classifier: two hidden layers of 256, on raw voxel energies. It is weak."""
    from sklearn.neural_network import MLPClassifier  # scikit-learn is slow to import

    # A voxel that is always empty only costs time. One is kept in case all of them are.
    lit = np.union1d(np.flatnonzero(real.any(axis=0) | other.any(axis=0)), [0])
    network = MLPClassifier((256, 256), early_stopping=True, n_iter_no_change=5, random_state=0)
    return _cross_validate(network, real[:, lit], other[:, lit])


def strong_auc(real: NDArray, other: NDArray) -> Auc | None:
    """Boosted trees on features of each shower."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = HistGradientBoostingClassifier(max_iter=300, early_stopping=True, random_state=0)
    return _cross_validate(trees, real, other)


def track_auc(real: NDArray, other: NDArray) -> Auc | None:
    """The mean vote of a logistic regression and shallow boosted trees. Features may be NaN.

    A good generator is slightly off in many features. Both kinds learn that from fewer showers than
    deep trees need.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    linear = make_pipeline(StandardScaler(), LogisticRegression(alpha=20, max_iter=200))
    trees = HistGradientBoostingClassifier(
        max_iter=150,
        max_depth=3,
        min_samples_leaf=40,
        max_features=0.2,
        max_bins=31,
        early_stopping=False,
        random_state=0,
    )
    vote = VotingClassifier([("linear", linear), ("trees", trees)], voting="soft")
    filled = make_pipeline(SimpleImputer(keep_empty_features=True), vote)
    return _cross_validate(filled, real, other)


def _cross_validate(classifier: Any, real: NDArray, other: NDArray) -> Auc | None:
    """None for samples too small to train on."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    showers = min(len(real), len(other))
    if showers < MIN_SHOWERS:
        return None
    rows = np.concatenate([real[:showers], other[:showers]])
    label = np.repeat([0, 1], showers)
    folds = PredefinedSplit(_folds(rows[:showers], rows[showers:]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        score = cross_val_predict(classifier, rows, label, cv=folds, method="predict_proba")[:, 1]
    auc = float(roc_auc_score(label, score))
    # Hanley and McNeil (1982).
    spread = auc * (1 - auc) + (showers - 1) * (
        auc / (2 - auc) + 2 * auc**2 / (1 + auc) - 2 * auc**2
    )
    return Auc(auc, float(np.sqrt(max(spread, 0)) / showers), showers)


def _folds(real: NDArray, other: NDArray) -> NDArray:
    """Rows with the same number may share a particle, so they stay in one fold.

    A copy of a real shower goes to that shower's fold, or each would be learned as its twin's kind.
    """
    with np.errstate(over="ignore"):
        ours, theirs = ([hash(r.tobytes()) for r in own.astype("f2")] for own in (real, other))
    twins: dict[int, list[int]] = defaultdict(list)
    for row, content in enumerate(ours):
        twins[content].append(row)
    partners = [twins[own].pop() if twins[own] else row for row, own in enumerate(theirs)]
    return np.r_[np.arange(len(real)), partners] % _FOLDS
