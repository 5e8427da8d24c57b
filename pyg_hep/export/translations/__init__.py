"""The form that each `translatable` function takes in an export. Importing this registers them."""

from pyg_hep.export.translations import (
    attention,
    checks,
    generation,
    loops,
    neighbors,
    segments,
    voxels,
)

__all__ = ["attention", "checks", "generation", "loops", "neighbors", "segments", "voxels"]
