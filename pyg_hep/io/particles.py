"""A particle's momentum vector, and the momentum and angles that showers carry."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.numbers import as_floats

__all__ = ["direction", "from_vectors"]


def from_vectors(vectors: NDArray) -> dict[str, NDArray]:
    """`momentum`, and `theta` and `phi` in degrees, of vectors (N, 3)."""
    x, y, z = vectors.astype(np.float64).T
    across = np.hypot(x, y)
    theta, phi = np.degrees([np.arctan2(across, z), np.arctan2(y, x)])
    columns = {"momentum": np.hypot(across, z), "theta": theta, "phi": phi}
    return {name: as_floats(column) for name, column in columns.items()}


def direction(particles: Mapping[str, NDArray]) -> NDArray:
    """Unit vectors (N, 3), from `theta` and `phi`."""
    theta, phi = np.radians([particles["theta"], particles["phi"]], dtype=np.float64)
    across = np.sin(theta)
    return np.column_stack([across * np.cos(phi), across * np.sin(phi), np.cos(theta)])
