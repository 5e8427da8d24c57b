"""Pixel maps as detectors store them, and their hits with the shared axis first."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import PixelMap

__all__ = ["MAX_MAP_SIDE", "NOVA_SHAPE", "MapShape"]

MAX_MAP_SIDE = 1 << 20  # positions stay exact in float32


class MapShape(NamedTuple):
    """NOvA's two views are (plane, cell). More views are (wire, tick), and share the tick."""

    views: int
    rows: int
    columns: int

    @classmethod
    def of(cls, views: int, geometry: PixelMap) -> MapShape:
        """The reverse of `geometry`."""
        assert geometry.planes is not None
        assert geometry.cells is not None
        return cls(views, *(geometry.planes, geometry.cells)[:: _order(views)])

    def __str__(self) -> str:
        return " x ".join(map(str, self))

    @property
    def size(self) -> int:
        """The pixels of an event."""
        return math.prod(self)

    @property
    def geometry(self) -> PixelMap:
        """The size of a view, along and across the shared axis."""
        planes, cells = (self.rows, self.columns)[:: _order(self.views)]
        return PixelMap(planes=planes, cells=cells)

    def hits(self, view: NDArray, row: NDArray, column: NDArray) -> dict[str, NDArray]:
        """The columns `view` and `pos`."""
        pos = np.empty((len(view), 2), np.float32)
        pos[:, 0], pos[:, 1] = (row, column)[:: _order(self.views)]
        return {"view": view.astype(np.int8), "pos": pos}

    def hits_of_pixels(self, pixel: NDArray) -> dict[str, NDArray]:
        """`hits`, from each one's place in the flattened maps."""
        # Narrow numbers divide faster.
        pixel = pixel.astype(np.uint32 if self.size < 2**32 else np.int64, copy=False)
        line = pixel // self.columns
        view = line // self.rows
        return self.hits(view, line - view * self.rows, pixel - line * self.columns)

    def indices(self, view: NDArray, pos: NDArray) -> tuple[NDArray, ...]:
        """The reverse of `hits`."""
        return view.astype(np.int64), *pos.astype(np.int64).T[:: _order(self.views)]


def _order(views: int) -> int:
    return -1 if views > 2 else 1


NOVA_SHAPE = MapShape(2, 100, 80)
