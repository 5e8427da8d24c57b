"""Training, on Lightning Fabric. `run` prepares a run, and `loop` holds the training loop."""

from pyg_hep.train.config import RunConfig, SweepConfig, TrainingConfig, load_config
from pyg_hep.train.folder import last_metrics
from pyg_hep.train.run import train_model
from pyg_hep.train.search import sweep

__all__ = [
    "RunConfig",
    "SweepConfig",
    "TrainingConfig",
    "last_metrics",
    "load_config",
    "sweep",
    "train_model",
]
