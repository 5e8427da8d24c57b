"""Saving and loading models, and the bundled weights and events."""

from pyg_hep.pretrained.bundled import (
    DEFAULT_GENERATOR,
    DEFAULT_SEGMENTER,
    bundled_segmenter,
    sample_path,
)
from pyg_hep.pretrained.model_file import (
    CHECKPOINT_FILE,
    MODEL_FILE,
    load_model,
    model_path,
    save_model,
)

__all__ = [
    "CHECKPOINT_FILE",
    "DEFAULT_GENERATOR",
    "DEFAULT_SEGMENTER",
    "MODEL_FILE",
    "bundled_segmenter",
    "load_model",
    "model_path",
    "sample_path",
    "save_model",
]
