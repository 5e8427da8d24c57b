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
        events: The budget in events, used when there is no `deadline`.
        deadline: When to stop, on the clock of `time.monotonic`.
    """

    def __init__(self, events: int, deadline: float | None) -> None:
        self.events, self.deadline = events, deadline
        self.events_seen, self.progress = 0, 0.0
        self._start: float | None = None

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Scale every group's rate."""
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group.setdefault("peak_lr", group["lr"]) * rate_factor(self.progress)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, _task: Any, _outputs: Any, batch: Any, _number: int
    ) -> None:
        """Spend the budget."""
        self.events_seen += batch.num_graphs
        if self.deadline is None:
            self.progress = self.events_seen / self.events
        else:
            # The first step may compile kernels, which must not use up the warm-up.
            now = time.monotonic()
            self._start = now if self._start is None else self._start
            late = now >= self.deadline
            self.progress = 1.0 if late else (now - self._start) / (self.deadline - self._start)
        trainer.should_stop = self.progress >= 1
