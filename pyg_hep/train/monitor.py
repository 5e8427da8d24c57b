"""The progress bar, and the history of a run."""

import time
from typing import Any

import lightning

from pyg_hep.progress import progress_bar
from pyg_hep.train.schedule import Schedule

__all__ = ["Monitor"]

_SHOWN = {"ovr_auc": "AUC", "segmentation_accuracy": "accuracy", "cells_loss": "held-out cells"}


class Monitor(lightning.Callback):
    """Shows how much of the schedule is done, and keeps a row of figures for each validation."""

    def __init__(self, schedule: Schedule, show_bar: bool) -> None:
        self.schedule, self.show_bar = schedule, show_bar
        self.history: list[dict[str, float | None]] = []
        self._loss_sum, self._steps, self._start = 0.0, 0, time.monotonic()

    def on_train_start(self, trainer: lightning.Trainer, _task: Any) -> None:
        """Open the bar."""
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = progress_bar(self.show_bar, "training", 1.0, bar_format=layout)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, _task: Any, outputs: Any, _batch: Any, _number: int
    ) -> None:
        """Advance the bar."""
        self._loss_sum, self._steps = self._loss_sum + float(outputs["loss"]), self._steps + 1
        status = f"{self.schedule.events_seen:,} events, loss {self._loss_sum / self._steps:.3f}"
        for name, short in _SHOWN.items():
            if self.history and (score := self.history[-1].get(name)) is not None:
                status += f", {short} {score:.3f}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(min(self.schedule.progress, 1.0) - self._bar.n)

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        """Record the scores on the held-out events."""
        self.history.append(
            {
                "minutes": (time.monotonic() - self._start) / 60,
                "steps": trainer.global_step,
                "events": self.schedule.events_seen,
                "training_loss": self._loss_sum / self._steps if self._steps else None,
                **task.validation_scores(),
            }
        )
        self._loss_sum, self._steps = 0.0, 0

    def on_train_end(self, trainer: lightning.Trainer, _task: Any) -> None:
        """Close the bar."""
        self._bar.close()
