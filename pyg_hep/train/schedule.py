"""What happens when: the budget of a run, its learning rate, and the timers of its chores."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pyg_hep.data import Step
from pyg_hep.train.config import TrainingConfig

__all__ = ["Position", "Schedule", "Timer", "rate_factor"]

_FIRST_RATE_FACTOR = 0.02
# Shares of the budget.
_WARM_UP = 0.02
_DECAY = 0.8


def rate_factor(progress: float) -> float:
    """A short linear warm-up, a plateau, and a linear decay to zero at `progress` 1."""
    rising = _FIRST_RATE_FACTOR + progress / _WARM_UP
    falling = (1 - progress) / _DECAY
    return max(min(rising, 1.0, falling), 0.0)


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
    """Spends a budget of minutes, steps or epochs.

    Args:
        config: Gives the budget. Training gets at least half of its minutes, however long set-up
            took.
        events: The events in a pass.
        start: When the minutes began, on the clock of `time.monotonic`.
        position: Where to go on from. It is advanced in place.
    """

    def __init__(
        self, config: TrainingConfig, events: int, start: float, position: Position
    ) -> None:
        self.config = config
        self.events = events
        self.start = start
        self.position = position
        self._last_reading: float | None = None

    @property
    def finished(self) -> bool:
        """Whether the budget is spent, up to rounding."""
        return self.position.progress >= 1 - 1e-9

    def time_spent(self) -> float:
        """The share of the minutes that has passed since the last call, or 0 without minutes."""
        if self.config.minutes is None:
            return 0.0
        now = time.monotonic()
        if self.position.seconds is None:
            budget = 60 * self.config.minutes
            self.position.seconds = max(self.start + budget - now, budget / 2)
        # The first step is free: it may compile kernels, which must not use up the warm-up.
        seconds = 0.0 if self._last_reading is None else now - self._last_reading
        self._last_reading = now
        return seconds / self.position.seconds

    def advance(self, step: Step, time_spent: float) -> None:
        """Count a finished step. All processes must give the same `time_spent`."""
        position = self.position
        position.epoch = step.epoch
        position.step_in_epoch = step.number + 1
        position.steps += 1
        position.events += step.events
        if self.config.minutes is not None:
            position.progress += time_spent
        elif self.config.steps is not None:
            position.progress = position.steps / self.config.steps
        else:
            position.progress = position.events / (self.config.epochs * self.events)


class Timer:
    """Says when a chore, such as writing a checkpoint, is due again.

    Args:
        seconds: The wait between two chores. With 0, the chore is always due.
        max_share: A slow chore waits longer, so that it takes at most this share of the time.
    """

    def __init__(self, seconds: float, max_share: float) -> None:
        self.seconds = seconds
        self.max_share = max_share
        self._due_at = time.monotonic() + seconds

    def due(self) -> bool:
        """Whether the wait is over."""
        return self.seconds == 0 or time.monotonic() >= self._due_at

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Do the chore inside this, which starts the next wait."""
        start = time.monotonic()
        yield
        end = time.monotonic()
        self._due_at = end + max(self.seconds, (end - start) / self.max_share)
