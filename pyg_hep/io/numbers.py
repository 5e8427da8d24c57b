"""Stored numbers of any type and byte order, as the types that tensors take."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.input_file import InputFile

__all__ = ["as_floats", "as_integers", "merged_by_rounding"]

# Positions differ if their gap is over this, or over this share of their event's extent.
_REAL_GAP = 0.01


def as_floats(stored: NDArray) -> NDArray:
    """As float32. A number too large for that becomes infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return stored.astype(np.float32, copy=False)


def as_integers(stored: NDArray, name: str, file: InputFile) -> NDArray:
    """As int64, refusing any number that would change."""
    if stored.dtype.kind == "f":
        if not np.isfinite(stored).all():
            raise file.error(f"{name} has a NaN, a blank or an infinite number")
        if (stored != stored.round()).any():
            raise file.error(f"{name} has numbers that are not whole")
        if (np.abs(stored) >= 2.0 ** (np.finfo(stored.dtype).nmant + 1)).any():
            raise file.error(f"{name} has numbers too large to be exact as {stored.dtype.name}")
    elif stored.dtype.name == "uint64" and (stored > np.iinfo(np.int64).max).any():
        raise file.error(f"{name} has numbers too large for a signed 64-bit integer")
    return stored.astype(np.int64, copy=False)


def merged_by_rounding(pos: NDArray, sizes: NDArray) -> NDArray:
    """Which hits would share a coordinate with another of their event only because of float32."""
    merged = np.zeros(len(pos), bool)
    sizes = sizes[sizes > 0]
    if np.can_cast(pos.dtype, np.float32) or np.array_equal(as_floats(pos), pos):
        return merged
    first = sizes.cumsum() - sizes
    with np.errstate(invalid="ignore", over="ignore"):
        for exact in pos.T.astype(np.float64, order="C"):
            low = np.minimum.reduceat(exact, first)
            high = np.maximum.reduceat(exact, first)
            reach = np.maximum(-low, high)
            # A gap that a calculation's rounding could have made means nothing.
            least = np.maximum(_REAL_GAP * (high - low), 1e-9 * reach).clip(max=_REAL_GAP)
            at_risk = (np.spacing(as_floats(reach)) >= least) & (high - low >= least) & (high > low)
            rows = np.flatnonzero(np.repeat(at_risk, sizes))
            event = np.repeat(np.flatnonzero(at_risk), sizes[at_risk])
            rows = rows[np.lexsort((exact[rows], event))]
            same = (np.diff(as_floats(exact[rows])) == 0) & (np.diff(event) == 0)
            merged[rows[1:]] |= same & (np.diff(exact[rows]) >= least[event[1:]])
    return merged
