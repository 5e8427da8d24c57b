"""What training any model takes: the optimiser, clipping, and a stop on NaN."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import lightning
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep.data import Step
from pyg_hep.errors import InputError, NotFinite
from pyg_hep.models import Model
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.muon import Muon

__all__ = ["Diverged", "Task"]

# A thinner matrix embeds a few inputs or gives a few outputs, and AdamW suits it better.
_MIN_MUON_SIDE = 32
_DIVERGED = (
    "the loss became NaN or infinite; the run's folder keeps its last good checkpoint. "
    "Start again, or from that with --init, with a lower training.learning_rate and muon_rate"
)


class Diverged(InputError):
    """The loss or its gradient is no longer a number."""


class Task(lightning.LightningModule, ABC):
    """A subclass gives the loss and the scores.

    Args:
        model: What is trained.
        config: The optimiser's settings.
        optimizer_state: What `optimizer_state` gave, to go on from.
    """

    def __init__(
        self, model: Model, config: TrainingConfig, optimizer_state: Mapping[str, Tensor] = {}
    ) -> None:
        super().__init__()
        self.model, self.config, self._stored_state = model, config, optimizer_state

    @abstractmethod
    def loss(self, step: Step) -> Tensor:
        """What a training step lowers."""

    @abstractmethod
    def scores(self, held_out: Iterable[Batch]) -> dict[str, float | None]:
        """The figures of one validation."""

    def finish(self, held_out: Iterable[Batch]) -> None:
        """Adjust the trained model, before its last validation."""

    @torch.no_grad()
    def validate(self, held_out: Sequence[Batch], last: bool) -> dict[str, float | None]:
        """`scores`, in evaluation mode and in full precision."""
        batches = [copy.copy(batch).to(self.device) for batch in held_out]
        self.model.eval()
        with self._divergence_reported():
            if last:
                self.finish(batches)
            scores = self.scores(batches)
        self.model.train()
        return scores

    def training_step(self, step: Step) -> Tensor:
        """The loss. One that is not finite spoils the gradient, so every process sees it."""
        with self._divergence_reported():
            loss = self.loss(step)
        return loss * (step.weight + 0 * loss.detach())

    def optimizer_state(self) -> dict[str, Tensor]:
        """Each parameter's momenta and count, by `parameter/quantity`."""
        state = self.trainer.optimizers[0].state
        return {
            f"{name}/{quantity}": tensor
            for name, parameter in self.model.named_parameters()
            for quantity, tensor in state.get(parameter, {}).items()
        }

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Weight decay applies to hidden matrices only, and so does Muon."""
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, module in self.model.named_modules():
            inner = not (name.endswith("output") or isinstance(module, torch.nn.Embedding))
            for parameter in module.parameters(recurse=False):
                wide = parameter.dim() >= 2 and min(parameter.shape[:2]) >= _MIN_MUON_SIDE
                (hidden if wide and inner else others).append(parameter)
        scale = 1 if self.config.init is None else self.config.fine_tune_rate
        muon = {"orthogonal": True, "lr": scale * self.config.muon_rate}
        groups = [
            {"params": hidden, **(muon if self.config.optimizer == "muon" else {})},
            {"params": others, "weight_decay": 0.0},
        ]
        rate, bfloat16 = scale * self.config.learning_rate, self.config.in_bfloat16(self.device)
        optimizer = Muon(groups, rate, self.config.weight_decay, bfloat16)
        for key, tensor in self._stored_state.items():
            name, quantity = key.rsplit("/", 1)
            parameter = self.model.get_parameter(name)
            optimizer.state[parameter][quantity] = tensor.to(parameter.device, copy=True)
        return optimizer

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradient, and stop before a bad one reaches the weights."""
        size = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        if not size.isfinite():
            raise Diverged(_DIVERGED)

    @contextmanager
    def _divergence_reported(self) -> Iterator[None]:
        """The data was checked before training, so a number that an op refuses is the model's."""
        try:
            yield
        except NotFinite:
            raise Diverged(_DIVERGED) from None
