"""Detector geometries, as values that files and models store."""

from pyg_hep.geometry.cylinder import Cylinder, Layer
from pyg_hep.geometry.detector import DETECTORS, Detector
from pyg_hep.geometry.grid import CELLS_PER_VOXEL, EPIC, Grid, Side
from pyg_hep.geometry.unbinned import FreeCells, PixelMap

__all__ = [
    "CELLS_PER_VOXEL",
    "DETECTORS",
    "EPIC",
    "Calorimeter",
    "Cylinder",
    "Detector",
    "FreeCells",
    "Geometry",
    "Grid",
    "Layer",
    "PixelMap",
    "Side",
]

Calorimeter = Grid | Cylinder
"""What a generator can be trained on."""
Geometry = PixelMap | Grid | Cylinder | FreeCells
