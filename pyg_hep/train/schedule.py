"""Fits the learning-rate schedule into a run's budget, of time, steps or events."""

import time
from dataclasses import dataclass

from pyg_hep.data import Step
from pyg_hep.train.config import TrainingConfig

__all__ = ["Position", "Schedule", "rate_factor"]

_WARM_UP, _DECAY = 0.02, 0.8


def rate_factor(progress: float) -> float:
    """A short linear warm-up, a plateau, and a linear decay to zero at `progress` 1."""
    return max(min(0.02 + progress / _WARM_UP, 1.0, (1 - progress) / _DECAY), 0.0)


@dataclass
class Position:
    """How far a run has come. With the seed, it decides all that follows."""

    epoch: int = 0
    step_in_epoch: int = 0
    steps: int = 0
    events: int = 0
    progress: float = 0.0
    """The share of the budget that is spent."""
    seconds: float | None = None
    """The time that the whole schedule takes, once the first step has shown what is left."""


class Schedule:
    """Spends the budget.

    Args:
        config: Gives the budget. Training gets at least half of its minutes, however long set-up
            took.
        events: The events in a pass.
        start: When the minutes began, on the clock of `time.monotonic`.
        position: Where to go on from.
    """

    def __init__(
        self, config: TrainingConfig, events: int, start: float, position: Position
    ) -> None:
        self.config, self.events, self.start, self.position = config, events, start, position
        self._last_step: float | None = None

    def advance(self, step: Step) -> None:
        """Count a finished step."""
        at, config = self.position, self.config
        at.epoch, at.step_in_epoch = step.epoch, step.number + 1
        at.steps, at.events = at.steps + 1, at.events + step.events
        if config.minutes is not None:
            # The first step may compile kernels, which must not use up the warm-up.
            now, budget = time.monotonic(), 60 * config.minutes
            at.seconds = at.seconds or max(self.start + budget - now, budget / 2)
            at.progress += 0 if self._last_step is None else (now - self._last_step) / at.seconds
            self._last_step = now
        elif config.steps is not None:
            at.progress = at.steps / config.steps
        else:
            at.progress = at.events / (config.epochs * self.events)
