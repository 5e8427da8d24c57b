"""Segment neutrino events and generate calorimeter showers, with PyTorch Geometric.

Names here are imported on first use, so `import pyg_hep.nn` loads no Lightning, h5py or
matplotlib, and `pyg-hep --help` loads no torch.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_hep import diffusion, geometry, io, models, nn, ops, plot, transforms
    from pyg_hep.data import open_dataset
    from pyg_hep.errors import InputError
    from pyg_hep.io.readers import register_reader
    from pyg_hep.models import register_backbone, register_design, register_head, register_loss
    from pyg_hep.pretrained import load_model, sample_path, save_model
    from pyg_hep.train import sweep, train_model
    from pyg_hep.workflows.conversion import convert
    from pyg_hep.workflows.description import info
    from pyg_hep.workflows.display import show
    from pyg_hep.workflows.evaluation import evaluate
    from pyg_hep.workflows.exporting import export_onnx
    from pyg_hep.workflows.generation import generate
    from pyg_hep.workflows.prediction import predict
    from pyg_hep.workflows.prongs import prong_graph
    from pyg_hep.workflows.simulation import simulate

__version__ = "0.4.0"

# Torch warns of this when PyG is imported, and a user cannot act on it.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is (deprecated|not supported)")

__all__ = [
    "InputError",
    "convert",
    "diffusion",
    "evaluate",
    "export_onnx",
    "generate",
    "geometry",
    "info",
    "io",
    "load_model",
    "models",
    "nn",
    "open_dataset",
    "ops",
    "plot",
    "predict",
    "prong_graph",
    "register_backbone",
    "register_design",
    "register_head",
    "register_loss",
    "register_reader",
    "sample_path",
    "save_model",
    "show",
    "simulate",
    "sweep",
    "train_model",
    "transforms",
]

_MODULES = {
    "data": ("open_dataset",),
    "errors": ("InputError",),
    "io.readers": ("register_reader",),
    "models": ("register_backbone", "register_design", "register_head", "register_loss"),
    "pretrained": ("load_model", "sample_path", "save_model"),
    "train": ("sweep", "train_model"),
    "workflows.conversion": ("convert",),
    "workflows.description": ("info",),
    "workflows.display": ("show",),
    "workflows.evaluation": ("evaluate",),
    "workflows.exporting": ("export_onnx",),
    "workflows.generation": ("generate",),
    "workflows.prediction": ("predict",),
    "workflows.prongs": ("prong_graph",),
    "workflows.simulation": ("simulate",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
