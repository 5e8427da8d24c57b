"""The training loop, which every process of a run goes through. Only the first one writes files."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import ClusterEnvironment
from numpy.typing import NDArray
from torch.nn.utils import clip_grad_norm_
from torch_geometric.data import Batch

from pyg_hep.allocator import freed_memory_kept
from pyg_hep.data import EventDataset, ShuffledBatches
from pyg_hep.models import Segmenter
from pyg_hep.signals import StopRequest
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.config import RunConfig
from pyg_hep.train.fabric import start_fabric
from pyg_hep.train.folder import RunFolder
from pyg_hep.train.generation import GenerationTask
from pyg_hep.train.monitor import Monitor, new_logger
from pyg_hep.train.optimizer import new_optimizer, optimizer_state, restore_optimizer_state
from pyg_hep.train.parallel import StepReport, combine_processes, share_first_weights
from pyg_hep.train.schedule import Schedule, Timer, rate_factor
from pyg_hep.train.segmentation import SegmentationTask
from pyg_hep.train.task import Diverged, Task
from pyg_hep.train.tensor_cores import tensor_cores_allowed

__all__ = ["RunSetup", "fit"]

_MAX_GRADIENT_NORM = 1.0


@dataclass
class RunSetup:
    """What every process of a run starts from."""

    config: RunConfig
    overrides: dict[str, Any]
    """The settings that the call gave beside its config."""
    dataset: EventDataset
    training: NDArray
    """The positions of the events to train on."""
    validation: NDArray
    """The positions of the held-out events."""
    state: Checkpoint
    """The model and its progress so far. Training changes it in place."""
    folder: RunFolder
    start: float
    """When the call began, on the clock of `time.monotonic`."""
    progress: bool
    """Whether to show a progress bar."""


def fit(setup: RunSetup, cluster: ClusterEnvironment | None) -> int:
    """Train until the budget is spent, or a signal stops the run. Returns that signal, or 0."""
    settings = setup.config.training
    with tensor_cores_allowed(), freed_memory_kept(), ExitStack() as stack:
        stack.callback(setup.dataset.close)
        stack.callback(setup.folder.release)
        fabric = start_fabric(settings, cluster)
        share_first_weights(fabric, setup.state.model)
        # Nothing is written until all processes have met, so each saw the folder as it was.
        fabric.barrier()

        loggers = []
        if fabric.is_global_zero:
            loggers = [new_logger(config, setup.folder.path) for config in settings.loggers]
        show_bar = setup.progress and fabric.is_global_zero
        monitor = Monitor(setup.state.history, setup.state.position, loggers, show_bar)
        status = "failed"
        try:
            with StopRequest() as stop_request:
                stop_signal = _train(fabric, setup, monitor, stop_request)
                # A launcher may end the whole job when one process exits, so wait for the files.
                fabric.barrier()
            status = "finished" if stop_signal else "success"
        finally:
            monitor.close(status)
    return stop_signal


def _train(fabric: Fabric, setup: RunSetup, monitor: Monitor, stop_request: StopRequest) -> int:
    settings = setup.config.training
    folder = setup.folder
    state = setup.state
    position = state.position

    model = state.model.to(fabric.device).train()
    task = _new_task(setup)
    optimizer = new_optimizer(model, settings, fabric.device)
    restore_optimizer_state(optimizer, model, state.optimizer)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    batches = _batches(setup, setup.training, fabric.world_size)
    held_out = _held_out_batches(setup)

    schedule = Schedule(settings, len(setup.training), setup.start, position)
    validation_timer = Timer(seconds=60, max_share=0.02)
    checkpoint_timer = Timer(seconds=settings.checkpoint_seconds, max_share=0.05)
    figure_timer = Timer(seconds=600, max_share=0.02)

    if fabric.is_global_zero:
        folder.begin(setup.config, setup.overrides, setup.dataset)
        folder.write_checkpoint(state)
        monitor.log_config(setup.config)

    steps = batches.steps(fabric.global_rank, position.epoch, position.step_in_epoch)
    while True:
        step = next(steps)
        step = step._replace(batch=step.batch.to(fabric.device))
        _seed_step(fabric, settings.seed, position.steps)
        optimizer.scale_rates(rate_factor(position.progress))
        optimizer.zero_grad()

        with fabric.autocast():
            loss = task.weighted_loss(step)
        if loss.requires_grad:  # a step may use only frozen parameters
            fabric.backward(loss)

        report = StepReport(
            loss=loss.item(),
            time_spent=schedule.time_spent(),
            validation_due=validation_timer.due(),
            stop_signal=stop_request.signal,
        )
        report = combine_processes(fabric, parameters, report)

        gradient_norm = clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=True)
        if not (math.isfinite(report.loss) and gradient_norm.isfinite()):
            raise Diverged
        optimizer.step()
        schedule.advance(step, report.time_spent)
        monitor.add_step(report.loss)

        if schedule.finished or step.ends_pass or report.validation_due:
            with validation_timer.timing():
                monitor.add_validation(task.validate(held_out, last=schedule.finished))

        if schedule.finished:
            if fabric.is_global_zero:
                folder.finish(state)
            return 0

        if fabric.is_global_zero and (report.stop_signal or checkpoint_timer.due()):
            with checkpoint_timer.timing():
                state.optimizer = optimizer_state(optimizer, model)
                folder.write_checkpoint(state)
            if figure_timer.due():
                with figure_timer.timing():
                    folder.draw_curves(state.history)

        if report.stop_signal:
            return report.stop_signal


def _new_task(setup: RunSetup) -> Task:
    model = setup.state.model
    if isinstance(model, Segmenter):
        return SegmentationTask(model, setup.config.training)
    return GenerationTask(model, setup.config.training)


def _batches(setup: RunSetup, events: NDArray, processes: int) -> ShuffledBatches:
    """A segmenter's batches are measured in hits, and a generator's in showers."""
    settings = setup.config.training
    batch_showers = None
    if setup.config.generator is not None:
        mean_cells = max(setup.dataset.sizes.mean(), 1)
        showers_that_fit = max(int(settings.batch_cells / mean_cells), 1)
        batch_showers = min(settings.batch_showers, showers_that_fit)
    return ShuffledBatches(
        setup.dataset, events, settings.seed, settings.batch_hits, batch_showers, processes
    )


def _held_out_batches(setup: RunSetup) -> list[Batch]:
    """The held-out events are few, so each process scores them all, and none is counted twice."""
    return [step.batch for step in _batches(setup, setup.validation, processes=1).one_pass()]


def _seed_step(fabric: Fabric, run_seed: int, steps_done: int) -> None:
    """Each step has its own seed, so a resumed run draws what an unbroken one would."""
    entropy = np.random.SeedSequence([run_seed, steps_done, fabric.global_rank])
    seed = int(entropy.generate_state(1, np.uint64)[0])
    # `torch.manual_seed` also visits every other kind of device, which is slow.
    torch.default_generator.manual_seed(seed)
    if fabric.device.type == "cuda":
        torch.cuda.manual_seed(seed)
