"""What the training loop asks of each kind of model: a loss, and scores on held-out events."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep.data import Step
from pyg_hep.errors import InputError, NotFinite
from pyg_hep.models import Model
from pyg_hep.train.config import TrainingConfig

__all__ = ["Diverged", "Task"]

_DIVERGED = (
    "the loss became NaN or infinite; the run's folder keeps its last good checkpoint. "
    "Start again, or from that with --init, with a lower training.learning_rate and muon_rate"
)


class Diverged(InputError):
    """The loss or its gradient is no longer a number."""

    def __init__(self, message: str = _DIVERGED) -> None:
        super().__init__(message)


class Task(ABC):
    """A subclass gives the loss and the scores.

    Args:
        model: What is trained.
        config: The settings of the run.
    """

    def __init__(self, model: Model, config: TrainingConfig) -> None:
        self.model = model
        self.config = config

    @abstractmethod
    def loss(self, step: Step) -> Tensor:
        """What a training step lowers. It need not use every parameter."""

    @abstractmethod
    def scores(self, held_out: Iterable[Batch]) -> dict[str, float | None]:
        """The figures of one validation."""

    def finish(self, held_out: Iterable[Batch]) -> None:  # noqa: B027
        """Adjust the trained model, before its last validation. By default, do nothing."""

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    def weighted_loss(self, step: Step) -> Tensor:
        """`loss`, weighted by the size of this process's batch against those of the others."""
        with _divergence_reported():
            return self.loss(step) * step.weight

    @torch.no_grad()
    def validate(self, held_out: Sequence[Batch], last: bool) -> dict[str, float | None]:
        """`scores`, in evaluation mode. The last validation calls `finish` first."""
        batches = [copy.copy(batch).to(self.device) for batch in held_out]
        self.model.eval()
        with _divergence_reported():
            if last:
                self.finish(batches)
            scores = self.scores(batches)
        self.model.train()
        return scores


@contextmanager
def _divergence_reported() -> Iterator[None]:
    """The data was checked before training, so a NaN that an op refuses comes from the model."""
    try:
        yield
    except NotFinite:
        raise Diverged from None
