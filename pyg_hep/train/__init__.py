"""Training, on Lightning."""

from pyg_hep.train.config import RunConfig, TrainingConfig, load_config
from pyg_hep.train.run import METRICS_FILE, train_model

__all__ = ["METRICS_FILE", "RunConfig", "TrainingConfig", "load_config", "train_model"]
