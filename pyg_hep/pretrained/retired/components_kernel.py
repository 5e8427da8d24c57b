"""Union-find."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["components"]


@kernel
def _root(parent: NDArray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def components(source: NDArray, target: NDArray, count: int) -> NDArray:
    """The highest node of each node's component."""
    parent = np.arange(count)
    for edge in range(len(source)):
        if not (0 <= source[edge] < count and 0 <= target[edge] < count):
            raise ValueError("an edge names a node that does not exist")
        a = _root(parent, source[edge])
        b = _root(parent, target[edge])
        parent[min(a, b)] = max(a, b)
    for node in range(count - 1, -1, -1):
        parent[node] = parent[parent[node]]
    return parent
