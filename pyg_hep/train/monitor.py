"""The progress bar, and the history of a run."""

import time
from dataclasses import dataclass, field
from typing import Any

from pyg_hep.progress import progress_bar
from pyg_hep.train.schedule import Position

__all__ = ["History", "Monitor"]

_SHOWN = {"ovr_auc": "AUC", "segmentation_accuracy": "accuracy", "cells_loss": "held-out cells"}
_CURVE_POINTS = 200

Row = dict[str, float | None]


@dataclass
class History:
    """What a run has measured."""

    rows: list[Row] = field(default_factory=list)
    """One for each validation."""
    losses: list[list[float]] = field(default_factory=list)
    """For each small share of the budget: the events seen, the summed loss and the steps."""
    loss_sum: float = 0.0
    steps: int = 0
    """These two count from the last validation."""
    minutes: float = 0.0


class Monitor:
    """Shows how much of the schedule is done, adds to the history, and feeds the loggers."""

    def __init__(self, history: History, at: Position, loggers: list[Any], show_bar: bool) -> None:
        self.history, self.position, self.loggers = history, at, loggers
        self._start = time.monotonic() - 60 * history.minutes
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = progress_bar(show_bar, "training", 1.0, bar_format=layout, initial=at.progress)

    def add_step(self, loss: float) -> None:
        """Advance the bar."""
        history, at = self.history, self.position
        history.loss_sum, history.steps = history.loss_sum + loss, history.steps + 1
        history.minutes = (time.monotonic() - self._start) / 60
        if len(history.losses) <= min(at.progress, 1) * _CURVE_POINTS:
            if history.losses:
                self._log({"step_loss": history.losses[-1][1] / history.losses[-1][2]})
            history.losses.append([0, 0, 0])
        _, total, steps = history.losses[-1]
        history.losses[-1] = [at.events, total + loss, steps + 1]
        status = f"{at.events:,} events, loss {history.loss_sum / history.steps:.3f}"
        for name, short in _SHOWN.items():
            if history.rows and (score := history.rows[-1].get(name)) is not None:
                status += f", {short} {score:.3f}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(min(at.progress, 1.0) - self._bar.n)

    def add_validation(self, scores: Row) -> None:
        """Record the scores on the held-out events."""
        history, at = self.history, self.position
        history.rows.append(
            {
                "minutes": (time.monotonic() - self._start) / 60,
                "steps": at.steps,
                "events": at.events,
                "training_loss": history.loss_sum / history.steps,
                **scores,
            }
        )
        history.loss_sum, history.steps = 0.0, 0
        self._log(history.rows[-1])

    def close(self) -> None:
        """Close the bar."""
        self._bar.close()

    def _log(self, row: Row) -> None:
        for logger in self.loggers:
            logger.log_metrics({k: v for k, v in row.items() if v is not None}, self.position.steps)
            logger.save()
