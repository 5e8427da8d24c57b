"""Training, on Lightning."""

from pyg_hep.train.config import RunConfig, TrainingConfig, load_config
from pyg_hep.train.run import last_metrics, train_model

__all__ = ["RunConfig", "TrainingConfig", "last_metrics", "load_config", "train_model"]
