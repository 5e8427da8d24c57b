"""Reports on a run as it goes: its history, its progress bar and its loggers."""

import inspect
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name

from lightning.fabric.loggers import Logger

from pyg_hep.errors import InputError
from pyg_hep.progress import progress_bar
from pyg_hep.train.config import LoggerConfig, RunConfig
from pyg_hep.train.schedule import Position

__all__ = ["History", "Monitor", "new_logger"]

_BAR_LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_LABELS_IN_BAR = {
    "ovr_auc": "AUC",
    "segmentation_accuracy": "accuracy",
    "cells_loss": "held-out cells",
}
_CURVE_POINTS = 200

Row = dict[str, float | None]


@dataclass
class History:
    """What a run has measured."""

    rows: list[Row] = field(default_factory=list)
    """One for each validation."""
    losses: list[list[float]] = field(default_factory=list)
    """The points of the loss curve: the events seen so far, the summed loss, and its steps."""
    loss_sum: float = 0.0
    """The summed training loss since the last validation."""
    steps: int = 0
    """The steps since the last validation."""
    minutes: float = 0.0


class Monitor:
    """Adds to the history, shows how much of the budget is spent, and feeds the loggers."""

    def __init__(
        self, history: History, position: Position, loggers: list[Logger], show_bar: bool
    ) -> None:
        self.history = history
        self.position = position
        self.loggers = loggers
        self._start = time.monotonic() - 60 * history.minutes
        self._bar = progress_bar(
            show_bar, "training", 1.0, bar_format=_BAR_LAYOUT, initial=position.progress
        )

    def log_config(self, config: RunConfig) -> None:
        """Give the loggers every setting."""
        for logger in self.loggers:
            with suppress(NotImplementedError):  # Fabric's CSVLogger stores no settings
                logger.log_hyperparams(config.model_dump(mode="json", exclude_none=True))

    def add_step(self, loss: float) -> None:
        """Record the loss of a step that the position already counts."""
        self.history.loss_sum += loss
        self.history.steps += 1
        self.history.minutes = self._minutes()
        self._add_to_curve(loss)
        self._update_bar()

    def add_validation(self, scores: Row) -> None:
        """Record the scores on the held-out events."""
        row = {
            "minutes": self._minutes(),
            "steps": self.position.steps,
            "events": self.position.events,
            "training_loss": self._mean_loss(),
            **scores,
        }
        self.history.rows.append(row)
        self.history.loss_sum = 0.0
        self.history.steps = 0
        self._log(row)

    def close(self, status: str) -> None:
        """Close the bar, and tell the loggers how the run ended."""
        self._bar.close()
        for logger in self.loggers:
            logger.finalize(status)

    def _minutes(self) -> float:
        return (time.monotonic() - self._start) / 60

    def _mean_loss(self) -> float:
        return self.history.loss_sum / self.history.steps

    def _add_to_curve(self, loss: float) -> None:
        """Each point covers an equal share of the budget. A finished one goes to the loggers."""
        points = self.history.losses
        if len(points) <= min(self.position.progress, 1) * _CURVE_POINTS:
            if points:
                _, loss_sum, steps = points[-1]
                self._log({"step_loss": loss_sum / steps})
            points.append([0, 0, 0])
        _, loss_sum, steps = points[-1]
        points[-1] = [self.position.events, loss_sum + loss, steps + 1]

    def _update_bar(self) -> None:
        status = f"{self.position.events:,} events, loss {self._mean_loss():.3f}"
        last_scores = self.history.rows[-1] if self.history.rows else {}
        for name, label in _LABELS_IN_BAR.items():
            if last_scores.get(name) is not None:
                status += f", {label} {last_scores[name]:.3f}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(min(self.position.progress, 1.0) - self._bar.n)

    def _log(self, row: Row) -> None:
        known = {name: value for name, value in row.items() if value is not None}
        for logger in self.loggers:
            logger.log_metrics(known, self.position.steps)
            logger.save()


def new_logger(config: LoggerConfig, folder: Path) -> Logger:
    """A logger of `lightning.pytorch` or `lightning.fabric`. By default it writes in `folder`."""
    path = config.class_path
    try:
        kind = resolve_name(path if "." in path else f"lightning.pytorch.loggers.{path}")
        if not (isinstance(kind, type) and issubclass(kind, Logger)):
            raise TypeError("it is not a Lightning logger")
        accepted = inspect.signature(kind).parameters
        defaults = {name: str(folder) for name in ("save_dir", "root_dir") if name in accepted}
        return kind(**(defaults | config.init_args))
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"training.loggers: {path}: {reason}") from None
