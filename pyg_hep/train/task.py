"""What training any model takes: the optimiser, clipping, and a stop on NaN."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import lightning
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep.errors import InputError
from pyg_hep.models import Model
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.muon import Muon

__all__ = ["Task"]

# A thinner matrix embeds a few inputs or gives a few outputs, and AdamW suits it better.
_MIN_MUON_SIDE = 32


class Task(lightning.LightningModule, ABC):
    """A subclass gives the loss and the validation."""

    def __init__(self, model: Model, config: TrainingConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """What a training step lowers."""

    @abstractmethod
    def validation_scores(self) -> dict[str, float | None]:
        """The result of the last validation."""

    def finish(self, held_out: Iterable[Batch]) -> None:
        """Adjust the trained model, before its last validation."""

    def training_step(self, batch: Batch) -> Tensor:
        """The loss, which must be finite."""
        loss = self.loss(batch)
        if not loss.isfinite():
            raise InputError(
                f"the loss became NaN or infinite at step {self.global_step}; "
                f"lower training.learning_rate and training.muon_rate"
            )
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Weight decay applies to hidden matrices only, and so does Muon."""
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, module in self.model.named_modules():
            inner = not (name.endswith("output") or isinstance(module, torch.nn.Embedding))
            for parameter in module.parameters(recurse=False):
                wide = parameter.dim() >= 2 and min(parameter.shape[:2]) >= _MIN_MUON_SIDE
                (hidden if wide and inner else others).append(parameter)
        muon = {"orthogonal": True, "lr": self.config.muon_rate}
        groups = [
            {"params": hidden, **(muon if self.config.optimizer == "muon" else {})},
            {"params": others, "weight_decay": 0.0},
        ]
        return Muon(groups, self.config.learning_rate, self.config.weight_decay)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradient."""
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
