"""Fits the learning-rate schedule into a run's budget, of time or of events."""

import time
from typing import Any

import lightning

__all__ = ["Schedule", "rate_factor"]

_WARM_UP, _DECAY = 0.02, 0.8


def rate_factor(progress: float) -> float:
    """A short linear warm-up, a plateau, and a linear decay to zero at `progress` 1."""
    return max(min(0.02 + progress / _WARM_UP, 1.0, (1 - progress) / _DECAY), 0.0)


class Schedule(lightning.Callback):
    """Sets the learning rates from the share of the budget that is spent, and ends the run.

    Args:
        events: The budget in events, used when there are no `seconds`.
        seconds: The budget in time. Training gets at least half of it, however long set-up took.
        start: When that time began, on the clock of `time.monotonic`.
    """

    def __init__(self, events: int, seconds: float | None, start: float) -> None:
        self.events, self.seconds, self.start = events, seconds, start
        self.events_seen, self.progress = 0, 0.0
        self._first_step: float | None = None

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Scale every group's rate."""
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group.setdefault("peak_lr", group["lr"]) * rate_factor(self.progress)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, _task: Any, _outputs: Any, batch: Any, _number: int
    ) -> None:
        """Spend the budget."""
        self.events_seen += batch.num_graphs
        if self.seconds is None:
            self.progress = self.events_seen / self.events
        else:
            # The first step may compile kernels, which must not use up the warm-up.
            now = time.monotonic()
            self._first_step = now if self._first_step is None else self._first_step
            left = max(self.start + self.seconds - self._first_step, self.seconds / 2)
            self.progress = (now - self._first_step) / left
        trainer.should_stop = self.progress >= 1

    def on_validation_start(self, trainer: lightning.Trainer, task: Any) -> None:
        """Let the task finish its model, once the budget is spent."""
        if self.progress >= 1:
            task.finish(trainer.val_dataloaders)
