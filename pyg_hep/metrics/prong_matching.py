"""How well hits are grouped into prongs."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from pyg_hep.schema import NONE

__all__ = ["Matches", "ProngScores"]

_BINS = 20


class Matches(NamedTuple):
    """The one-to-one matching. Prongs of either kind are counted by event, and then by number."""

    event: NDArray
    """Of each true prong."""
    size: NDArray
    matched: NDArray
    """Its predicted prong, or -1."""
    matched_size: NDArray
    shared: NDArray
    """The hits that the two have in common."""


class ProngScores:
    """Segmentation accuracy, noise rejection, and each true prong's efficiency and purity.

    A true prong's completeness is the share of its hits in the one predicted prong that has most.
    For accuracy, true and predicted prongs are matched one to one. For efficiency and purity, as
    in the paper, each predicted prong goes to the true prong that it shares most hits with, so
    several may go to one. A true prong that gets none has efficiency 0 and no purity.
    """

    def __init__(self, num_classes: int) -> None:
        self.matched_hits = self.prong_hits = self.rejected_hits = self.noise_hits = 0
        self.histograms = np.zeros((2, num_classes, _BINS), np.int64)
        """True prongs by (efficiency or purity, class, equal bins from 0 to 1)."""
        self.sums = np.zeros((2, num_classes))
        self.completeness = np.zeros((2, num_classes + 1))
        """Its sum and the true prongs, for each class and last for prongs with no class."""
        self.rand_index = np.zeros(2)
        """The sum of the adjusted Rand index, and the events that have a true prong."""

    def update(self, event: NDArray, label: NDArray, true: NDArray, predicted: NDArray) -> Matches:
        """Add whole events. Each array has one row per hit, in any order, with -1 for none."""
        in_true = true != NONE
        in_predicted = predicted != NONE
        self.prong_hits += int(in_true.sum())
        self.noise_hits += int((~in_true).sum())
        self.rejected_hits += int((~in_true & ~in_predicted).sum())
        true, true_event, true_size = _number_prongs(event, true)
        predicted, _, predicted_size = _number_prongs(event, predicted)
        both = in_true & in_predicted
        rows, columns, shared = _count_pairs(true[both], predicted[both])
        matched, common = _best_matching(true_event, rows, columns, shared)
        self.matched_hits += int(common.sum())

        owners = _largest_per_group(columns, shared)
        found = np.bincount(rows[owners], shared[owners], len(true_size))
        claimed = np.bincount(rows[owners], predicted_size[columns[owners]], len(true_size))
        labelled = in_true & (label != NONE)
        prongs, classes, votes = _count_pairs(true[labelled], label[labelled])
        majority = _largest_per_group(prongs, votes)
        prongs = prongs[majority]
        classes = classes[majority]
        largest = np.zeros(len(true_size))
        own_class = np.full(len(true_size), NONE)
        np.maximum.at(largest, rows, shared)
        own_class[prongs] = classes
        np.add.at(self.completeness[0], own_class, largest / true_size)
        np.add.at(self.completeness[1], own_class, 1)
        indices = _adjusted_rand_indices(event[in_true], true[in_true], predicted[in_true])
        self.rand_index += indices.sum(), len(indices)
        for kind, total in enumerate((true_size, claimed)):
            defined = total[prongs] > 0
            part = found[prongs[defined]]
            whole = total[prongs[defined]]
            bins = np.minimum(part * _BINS // whole, _BINS - 1).astype(np.int64)
            np.add.at(self.histograms[kind], (classes[defined], bins), 1)
            np.add.at(self.sums[kind], classes[defined], part / whole)
        return Matches(true_event, true_size, matched, np.r_[predicted_size, 0][matched], common)

    def means(self) -> NDArray:
        """Each class's mean efficiency and purity, (2, classes). NaN where it has no prong."""
        with np.errstate(invalid="ignore"):
            return self.sums / self.histograms.sum(axis=2)


def _adjusted_rand_indices(event: NDArray, true: NDArray, predicted: NDArray) -> NDArray:
    """One for each event that occurs. Hits with no predicted prong count as one more prong."""
    event = np.unique(event, return_inverse=True)[1]

    def pairs_within(group: NDArray) -> NDArray:
        of_event, _, sizes = _count_pairs(event, group)
        return np.bincount(of_event, sizes * (sizes - 1) / 2)

    both = np.unique(true * (predicted.max(initial=0) + 2) + predicted + 1, return_inverse=True)[1]
    every, in_true, in_found, in_both = map(pairs_within, (0 * event, true, predicted + 1, both))
    expected = in_true * in_found / np.maximum(every, 1)
    room = (in_true + in_found) / 2 - expected
    return np.divide(in_both - expected, room, out=np.ones(len(room)), where=room > 1e-9)


def _count_pairs(left: NDArray, right: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The distinct pairs of non-negative integers, sorted, and how often each occurs."""
    stride = right.max(initial=0) + 1
    keys, counts = np.unique(left * stride + right, return_counts=True)
    return keys // stride, keys % stride, counts


def _number_prongs(event: NDArray, prong: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Number prongs across events: each hit's number, and each prong's event and size."""
    member = prong != NONE
    dense = np.unique(prong[member], return_inverse=True)[1]
    stride = dense.max(initial=0) + 1
    keys, number, sizes = np.unique(
        event[member] * stride + dense, return_inverse=True, return_counts=True
    )
    numbered = np.full(len(prong), NONE)
    numbered[member] = number
    return numbered, keys // stride, sizes


def _largest_per_group(group: NDArray, size: NDArray) -> NDArray:
    """The position of each group's largest entry; the first of them in a tie."""
    order = np.lexsort((-size, group))
    return order[np.diff(group[order], prepend=-1) != 0]


def _best_matching(
    true_event: NDArray, rows: NDArray, columns: NDArray, shared: NDArray
) -> tuple[NDArray, NDArray]:
    """Each true prong's partner and shared hits, so that most are shared. `rows` are sorted."""
    matched = np.full(len(true_event), NONE)
    common = np.zeros(len(true_event), np.int64)
    firsts = np.flatnonzero(np.diff(true_event[rows], prepend=-1))
    for start, stop in pairwise([*firsts, len(rows)]):
        top = rows[start]
        left = columns[start:stop].min()
        row = rows[start:stop] - top
        column = columns[start:stop] - left
        table = np.zeros((row[-1] + 1, column.max() + 1))
        table[row, column] = shared[start:stop]
        row, column = linear_sum_assignment(table, maximize=True)
        matched[top + row] = left + column
        common[top + row] = table[row, column]
    return np.where(common > 0, matched, NONE), common
