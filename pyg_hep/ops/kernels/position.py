"""Draws the neighbours of each node as a small image."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.bounds import all_below
from pyg_hep.ops.kernels.runtime import kernel

__all__ = ["local_image"]


@kernel
def local_image(value: NDArray, pos: NDArray, edges: NDArray, radius: int) -> NDArray:
    """(nodes, pixels, channels)."""
    if not all_below(edges, min(len(value), len(pos))):
        raise IndexError("edge_index names a node that does not exist")
    side = 2 * radius + 1
    images = np.zeros((len(pos), side ** pos.shape[1], value.shape[1]), np.float32)
    for edge in range(edges.shape[1]):
        neighbor = np.uint64(edges[0, edge])
        node = np.uint64(edges[1, edge])
        pixel = 0
        for axis in range(pos.shape[1]):
            offset = np.rint(pos[neighbor, axis] - pos[node, axis])
            if not abs(offset) <= radius:
                break
            pixel = pixel * side + int(offset) + radius
        else:
            for channel in range(value.shape[1]):
                images[node, pixel, channel] += value[neighbor, channel]
    return images
