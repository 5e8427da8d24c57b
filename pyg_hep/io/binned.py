"""Sums the cells of another reader into the boxes of a grid."""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Grid
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.particles import direction, from_vectors
from pyg_hep.io.reader import Reader

__all__ = ["Binned"]

_SCAN_HITS = 1 << 18
# Rotations that bring each axis to z: the old axis of each new one, and its sign.
_TURNS = {
    "z": ([0, 1, 2], [1, 1, 1]),
    "x": ([1, 2, 0], [1, 1, 1]),
    "y": ([2, 0, 1], [1, 1, 1]),
    "-z": ([0, 1, 2], [-1, 1, -1]),
    "-x": ([1, 2, 0], [-1, 1, -1]),
    "-y": ([2, 0, 1], [-1, 1, -1]),
}


class Binned(Reader):
    """The grid is in the detector's axes. Cells, angles and the grid are then turned together."""

    geometry: Grid

    def __init__(self, inner: Reader, grid: Grid, axis: str) -> None:
        super().__init__(inner.file, inner.options)
        self.format = inner.format
        self._inner = inner
        self._axis = axis
        self.are_voxels = inner.are_voxels
        last = grid.origin + (np.array(grid.shape) - 1) * np.array(grid.pitch)
        self.geometry = Grid(
            shape=tuple(np.abs(self._turned(np.array(grid.shape))).tolist()),
            origin=tuple(self._turned(np.array([grid.origin, last])).min(axis=0).round(9) + 0.0),
            pitch=tuple(np.abs(self._turned(np.array(grid.pitch)))),
            threshold=grid.threshold,
        )
        events = len(inner.ptr) - 1
        step = max(_SCAN_HITS * events // max(int(inner.ptr[-1]), 1), 1)
        self.count_hits(events, step, lambda *rows: self._binned(*rows).sizes)
        self.event_ids = inner.event_ids

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """A hit for each box that holds a cell, at its centre."""
        columns = self._binned(first, last)
        return columns.events, columns.hits

    def _binned(self, first: int, last: int) -> HitColumns:
        columns = self._inner.columns(first, last)
        grid = self.geometry
        events = dict(columns.events)
        pos = columns.hits["pos"]
        cell, inside = grid.nearest(self._turned(pos))
        if not (self.options.crop or inside.all()):
            place = ", ".join(f"{at:g}" for at in pos[inside.argmin()])
            span = ", ".join(f"{a:g} to {b:g}" for a, b in zip(pos.min(0), pos.max(0), strict=True))
            raise self.file.error(
                f"shower {events['event_id'][columns.event[inside.argmin()]]} has a cell at "
                f"({place}) mm, outside the grid; the showers near it span ({span}); "
                f"give a larger grid, or --crop to drop such cells"
            )
        if self._axis != "z" and "theta" in events:
            if "phi" not in events:
                raise self.file.error("turning showers to another axis needs each particle's phi")
            events |= from_vectors(self._turned(direction(events))) | {
                "momentum": events["momentum"]
            }
        rows = columns.event[inside], cell[inside], columns.hits["x"][inside, 0]
        shower, cell, energy = grid.sum_by_cell(*rows)
        sizes = np.bincount(shower, minlength=last - first)
        return HitColumns(sizes, events, {"pos": grid.centres(cell), "x": energy})

    def _turned(self, vectors: NDArray) -> NDArray:
        axes, signs = _TURNS[self._axis]
        return vectors[..., axes] * np.array(signs)
