"""Geometries whose hits are used where they lie."""

from pyg_hep.settings import Settings

__all__ = ["FreeCells", "PixelMap"]


class PixelMap(Settings):
    """The size of each view of a multi-view detector, or None for a layout that states none.

    `planes` counts along the axis that the views share, and `cells` across it.
    """

    planes: int | None = None
    cells: int | None = None

    def __str__(self) -> str:
        if self.planes is None:
            return "views of no stated size"
        return f"{self.planes} planes by {self.cells} cells"


class FreeCells(Settings):
    """Calorimeter cells on no regular grid."""

    def __str__(self) -> str:
        return "cells on no regular grid"
