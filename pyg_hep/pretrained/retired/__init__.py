"""What `hpst` was up to release 0.3.0, so that its saved models and runs still open.

Its weights cannot be carried into today's network. Only `pretrained.model_file` imports this.
"""

from pyg_hep.pretrained.retired.hybrid import RetiredBackbone
from pyg_hep.pretrained.retired.migration import (
    migrated_design,
    migrated_generator,
    migrated_segmenter,
    migrated_weights,
)

__all__ = [
    "RetiredBackbone",
    "migrated_design",
    "migrated_generator",
    "migrated_segmenter",
    "migrated_weights",
]
