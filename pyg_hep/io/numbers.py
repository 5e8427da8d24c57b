"""Stored numbers of any type and byte order, as the types that tensors take."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.input_file import InputFile

__all__ = ["as_floats", "as_integers"]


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
