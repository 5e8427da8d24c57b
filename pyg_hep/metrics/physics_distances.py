"""The Fréchet and kernel physics distances of Kansal et al. (arXiv:2211.10295).

Both compare two samples of feature vectors, after dividing each feature by its largest size in the
first. Batches are drawn with replacement, in the default sizes of the authors' JetNet library.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import curve_fit

__all__ = ["Distance", "frechet_distance", "kernel_distance"]

_FRECHET_SIZES = (1 / np.linspace(1 / 20_000, 1 / 50_000, 10)).astype(int)
_FRECHET_BATCHES = 20
_KERNEL_SIZE = 5_000
_KERNEL_BATCHES = 10
_KERNEL_ROWS = 500  # at a time, which bounds the memory


class Distance(NamedTuple):
    """An estimate and its uncertainty."""

    value: float
    error: float


class _Batch(NamedTuple):
    """A draw with replacement, as its distinct rows and how often each came."""

    rows: NDArray
    counts: NDArray

    @classmethod
    def draw(cls, sample: NDArray, size: int, random: np.random.Generator) -> _Batch:
        index, counts = np.unique(random.integers(len(sample), size=size), return_counts=True)
        return cls(sample[index], counts)

    def moments(self) -> tuple[NDArray, NDArray]:
        mean = np.average(self.rows, axis=0, weights=self.counts)
        offsets = (self.rows - mean) * np.sqrt(self.counts)[:, None]
        return mean, offsets.T @ offsets / (self.counts.sum() - 1)


def frechet_distance(real: NDArray, other: NDArray) -> Distance:
    """FPD: that between Gaussians fitted to batches, extrapolated to batches of infinite size."""
    samples = _scaled(real, other)
    random = np.random.default_rng(0)
    means = []
    for size in _FRECHET_SIZES:
        distances = [
            _between_gaussians(*(_Batch.draw(own, size, random).moments() for own in samples))
            for _ in range(_FRECHET_BATCHES)
        ]
        means.append(np.mean(distances))

    def line(share_of_bias: NDArray, limit: float, bias: float) -> NDArray:
        return limit + bias * share_of_bias

    # Numbers of order one, since the fit stops at a fixed tolerance.
    unit = max(np.abs(means).max(), 1e-30)
    shares = _FRECHET_SIZES[0] / _FRECHET_SIZES
    best, covariance = curve_fit(line, shares, np.divide(means, unit), bounds=(0, np.inf))
    return Distance(float(best[0] * unit), float(np.sqrt(covariance[0, 0]) * unit))


def kernel_distance(real: NDArray, other: NDArray) -> Distance:
    """KPD: the median over batches of the unbiased squared maximum mean discrepancy."""
    samples = _scaled(real, other)
    random = np.random.default_rng(0)
    estimates = []
    for _ in range(_KERNEL_BATCHES):
        first, second = (_Batch.draw(own, _KERNEL_SIZE, random) for own in samples)
        between = _kernel_sum(first, second) / _KERNEL_SIZE**2
        estimates.append(_mean_within(first) + _mean_within(second) - 2 * between)
    low, median, high = np.percentile(estimates, [16, 50, 84])
    return Distance(float(median), float(high - low) / 2)


def _scaled(real: NDArray, other: NDArray) -> tuple[NDArray, NDArray]:
    largest = np.abs(real).max(axis=0).astype(np.float64)
    largest[largest == 0] = 1
    return real / largest, other / largest


def _between_gaussians(first: tuple[NDArray, NDArray], second: tuple[NDArray, NDArray]) -> float:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 sqrt(C1 C2)), for means m and covariances C."""
    variances, axes = np.linalg.eigh(first[1])
    root = axes * np.sqrt(variances.clip(min=0))
    # This symmetric matrix has the eigenvalues of C1 C2.
    overlap = np.sqrt(np.linalg.eigvalsh(root.T @ second[1] @ root).clip(min=0)).sum()
    return np.square(first[0] - second[0]).sum() + np.trace(first[1] + second[1]) - 2 * overlap


def _kernel(products: NDArray, features: int) -> NDArray:
    """(x . y / features + 1)^4."""
    base = products / features + 1
    return np.square(np.square(base, out=base), out=base)


def _kernel_sum(first: _Batch, second: _Batch) -> float:
    total = 0.0
    for start in range(0, len(first.rows), _KERNEL_ROWS):
        part = slice(start, start + _KERNEL_ROWS)
        values = _kernel(first.rows[part] @ second.rows.T, first.rows.shape[1])
        total += first.counts[part] @ values @ second.counts
    return total


def _mean_within(batch: _Batch) -> float:
    """Over all pairs but those of a draw with itself."""
    with_itself = _kernel(np.square(batch.rows).sum(axis=1), batch.rows.shape[1]) @ batch.counts
    return (_kernel_sum(batch, batch) - with_itself) / (_KERNEL_SIZE * (_KERNEL_SIZE - 1))
