"""What happens between training steps: the schedule, validation, checkpoints and signals."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import lightning
import numpy as np
import torch
from torch_geometric.data import Batch

from pyg_hep.data import Step
from pyg_hep.signals import STOP_SIGNALS
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.folder import RunFolder
from pyg_hep.train.monitor import Monitor
from pyg_hep.train.schedule import Schedule, rate_factor

__all__ = ["Conductor"]

# Between checkpoints, and between extra validations, at least this many times as long as they take.
_CHECKPOINT_SPACING, _VALIDATION_SPACING = 20, 50
_LEAST_SECONDS = 60.0


class _Timer:
    """Says when a job is due again: after `least` seconds, or later if the job is slow."""

    def __init__(self, least: float, spacing: float) -> None:
        self.least, self.spacing, self.next = least, spacing, time.monotonic() + least

    def due(self) -> bool:
        return time.monotonic() >= self.next

    def run(self, job: Callable[[], None]) -> None:
        start = time.monotonic()
        job()
        now = time.monotonic()
        self.next = now + max(self.least, self.spacing * (now - start)) * bool(self.least)


class Conductor(lightning.Callback):
    """Every process runs one, and they agree after each step. Only the first writes."""

    def __init__(
        self,
        state: Checkpoint,
        schedule: Schedule,
        monitor: Monitor,
        held_out: list[Batch],
        folder: RunFolder,
        begin: Callable[[], None],
    ) -> None:
        self.state, self.schedule, self.monitor = state, schedule, monitor
        self.held_out, self.folder, self.begin = held_out, folder, begin
        self.stop_signal = self._received = 0

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        """Nothing is written until all processes have met, so each saw the folder as it was."""
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._receive)
        self._checkpoints = _Timer(task.config.checkpoint_seconds, _CHECKPOINT_SPACING)
        self._validations = _Timer(_LEAST_SECONDS, _VALIDATION_SPACING)
        self._figures = _Timer(10 * _LEAST_SECONDS, _VALIDATION_SPACING)
        if trainer.is_global_zero:
            self.begin()
            self._save(task)

    def on_train_batch_start(self, trainer: lightning.Trainer, task: Any, *_: Any) -> None:
        """Set the rates, and give the step its own random numbers."""
        at = self.state.position
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group.setdefault("peak_lr", group["lr"]) * rate_factor(at.progress)
        entropy = np.random.SeedSequence([task.config.seed, at.steps, trainer.global_rank])
        seed = int(entropy.generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if task.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, task: Any, outputs: Any, step: Step, _number: int
    ) -> None:
        """Spend the budget, and do what is due."""
        self.schedule.advance(step)
        at, first = self.state.position, trainer.is_global_zero
        own = [float(outputs["loss"]), at.progress * first, self._validations.due() and first]
        own += [self._received == number for number in STOP_SIGNALS]
        if trainer.world_size > 1:
            facts = torch.tensor(own, dtype=torch.float64, device=task.device)
            own = trainer.strategy.reduce(facts, reduce_op="sum").tolist()
        loss, at.progress, validate, *signals = own
        self.monitor.add_step(loss / trainer.world_size)
        finished = at.progress >= 1 - 1e-9
        if finished or step.ends_pass or validate:
            self._validations.run(
                lambda: self.monitor.add_validation(task.validate(self.held_out, finished))
            )
        if any(signals) and not finished:
            self.stop_signal = STOP_SIGNALS[int(np.flatnonzero(signals)[0])]
        if first and finished:
            self.folder.finish(self.state)
        elif first and (self.stop_signal or self._checkpoints.due()):
            self._checkpoints.run(lambda: self._save(task))
            if self._figures.due():
                self._figures.run(lambda: self.folder.write_history(self.state.history, draw=True))
        trainer.should_stop = finished or bool(self.stop_signal)

    def _save(self, task: Any) -> None:
        self.state.optimizer = task.optimizer_state()
        self.state.save(self.folder.checkpoint)
        self.folder.write_history(self.state.history, draw=False)

    def _receive(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT == self._received:  # a second Ctrl-C does not wait
            raise SystemExit(128 + number)
        self._received = number
