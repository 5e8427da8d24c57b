"""Checks indices, since kernels do not."""

from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["all_below"]


@kernel
def all_below(index: NDArray, count: int) -> bool:
    """Whether each lies from 0 to `count - 1`.

    With an array's `min` and `max`, loading a kernel would import SciPy's linear algebra.
    """
    outside = 0
    for number in index.flat:
        outside += (number < 0) | (number >= count)
    return outside == 0
