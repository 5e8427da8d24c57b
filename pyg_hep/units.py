"""Tells whether events are in the units that a segmenter was trained on."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep import ops
from pyg_hep.io.hits import HitColumns

__all__ = [
    "ACROSS",
    "ALONG",
    "MEAN_VALUE",
    "VALUE",
    "Usual",
    "axes_are_swapped",
    "measure_usual",
    "unlike",
]

VALUE = "x"
ALONG = "along"
ACROSS = "across"
MEAN_VALUE = "mean x"
"""A rougher measure than `VALUE`. It is all that models of format version 3 and before stored."""

Usual = dict[str, tuple[float, float]]
"""For each quantity: the mean over events of the logarithm of its usual size, and the spread."""

# Samples of one detector may differ by this much in the logarithm, and by chance on top of that.
_TOLERANCE = 0.35
_SIGMAS = 4.0
_LEAST_SPREAD = 0.2
_LEAST_HITS = 20


def measure_usual(sample: HitColumns, pixel: tuple[float, float]) -> tuple[Usual, int]:
    """The usual value, features and steps between neighbours, and the events that gave them.

    Lower quartiles measure what a minimum-ionising track leaves, whatever else the events hold.
    """
    sample = sample.take(np.flatnonzero(sample.sizes >= _LEAST_HITS))
    hits = sample.hits
    event = sample.event
    group = torch.from_numpy(hits["view"].astype(np.int64) * len(sample.sizes) + event)
    source, target = ops.knn_graph(
        torch.from_numpy(hits["pos"] / np.array(pixel)), 2, group
    ).numpy()
    steps = (hits["pos"][source] - hits["pos"][target]).T
    columns = {VALUE: (hits["x"][:, 0], event), **{n: (hits[n], event) for n in sample.features}}
    columns |= {ALONG: (steps[0], event[target]), ACROSS: (steps[1], event[target])}
    usual = {}
    for name, (values, index) in columns.items():
        if (lit := values != 0).any():
            sizes = np.log(_quantiles(np.abs(values[lit], dtype=float), index[lit], 0.25))
            usual[name] = float(sizes.mean()), float(sizes.std())
    if VALUE in usual:
        means = np.bincount(event, np.abs(hits["x"][:, 0])) / sample.sizes
        usual[MEAN_VALUE] = float(np.log(means.mean())), float(np.log(means[means > 0]).std())
    return usual, len(sample.sizes)


def unlike(trained: Mapping[str, tuple[float, float]], found: Usual, events: int) -> list[str]:
    """The quantities that differ by more than samples of so many events do."""
    return [
        name
        for name, (mean, spread) in trained.items()
        if name in found
        and abs(found[name][0] - mean)
        > _TOLERANCE + _SIGMAS * max(spread, _LEAST_SPREAD) / events**0.5
    ]


def axes_are_swapped(sample: HitColumns, views: int) -> bool:
    """Whether views agree on the second axis, and not on the first, too often for chance."""
    group = sample.event * views + sample.hits["view"]
    counts = np.bincount(group, minlength=len(sample.sizes) * views).reshape(-1, views)
    judged = counts.min(axis=1) >= _LEAST_HITS // 2
    if views < 2 or not judged.any():
        return False
    kept = judged[sample.event]
    mismatches = []
    for axis in sample.hits["pos"][kept].T.astype(float):
        low, high = (_quantiles(axis, group[kept], q).reshape(-1, views) for q in (0.15, 0.85))
        mismatches.append((np.ptp(low, 1) + np.ptp(high, 1)) / (high.max(1) - low.min(1) + 1e-9))
    votes = np.sign(mismatches[0] - mismatches[1])
    return bool(votes.mean() > 0.5 and votes.sum() > 3 * len(votes) ** 0.5)


def _quantiles(values: NDArray, index: NDArray, share: float) -> NDArray:
    """One for each index that occurs, in rising order of the index."""
    counts = np.unique(index, return_counts=True)[1]
    first = counts.cumsum() - counts
    return values[np.lexsort((values, index))][first + (share * counts).astype(int)]
