"""Runs one process's part of a training run on Lightning."""

import inspect
import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from numpy.typing import NDArray
from torch.nn.parallel import DistributedDataParallel

from pyg_hep.data import EventDataset, ShuffledBatches
from pyg_hep.devices import choose_device, usable_gpus
from pyg_hep.errors import InputError
from pyg_hep.models import Segmenter
from pyg_hep.signals import STOP_SIGNALS
from pyg_hep.train.allocator import freed_memory_kept
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.conductor import Conductor
from pyg_hep.train.config import LoggerConfig, RunConfig
from pyg_hep.train.folder import RunFolder
from pyg_hep.train.generation import GenerationTask
from pyg_hep.train.monitor import Monitor
from pyg_hep.train.schedule import Schedule
from pyg_hep.train.segmentation import SegmentationTask

__all__ = ["Job", "fit"]

# Dense showers go in smaller batches, of about this many cells.
_MOST_BATCH_CELLS = 10_000


@dataclass
class Job:
    """What every process of a run starts from."""

    config: RunConfig
    overrides: dict[str, Any]
    dataset: EventDataset
    training: NDArray
    validation: NDArray
    state: Checkpoint
    folder: RunFolder
    start: float
    progress: bool


def fit(job: Job, cluster: ClusterEnvironment | None) -> int:
    """Train until the budget is spent, or a signal stops the run. Returns that signal, or 0."""
    settings, state, at = job.config.training, job.state, job.state.position
    device, rank = choose_device(settings.device), 0 if cluster is None else cluster.global_rank()
    showers = None
    if not isinstance(state.model, Segmenter):
        fitting = int(_MOST_BATCH_CELLS / max(job.dataset.sizes.mean(), 1))
        showers = max(min(settings.batch_showers, fitting), 1)
    order = settings.seed, settings.batch_hits, showers
    training = ShuffledBatches(job.dataset, job.training, *order, settings.world_size)
    # The held-out events are few, so each process scores them all, and none is counted twice.
    held_out = [
        step.batch for step in ShuffledBatches(job.dataset, job.validation, *order).one_pass()
    ]
    kind = SegmentationTask if isinstance(state.model, Segmenter) else GenerationTask
    task = kind(state.model.train(), settings, state.optimizer)  # type: ignore[arg-type]
    # Every process has the same buffers, and none changes, so DDP need not send them at each step.
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        task, [name for name, _ in task.named_buffers()]
    )
    loggers = [_logger(each, job.folder) for each in settings.loggers if rank == 0]

    def begin() -> None:
        job.folder.begin(job.config, job.overrides, job.dataset)
        for logger in loggers:
            logger.log_hyperparams(job.config.model_dump(mode="json", exclude_none=True))

    schedule = Schedule(settings, len(job.training), job.start, at)
    monitor = Monitor(state.history, at, loggers, job.progress and rank == 0)
    conductor, outcome = Conductor(state, schedule, monitor, held_out, job.folder, begin), "failed"
    try:
        with _quiet_lightning(), _tensor_cores(), _signals_restored(), freed_memory_kept():
            trainer = _trainer(conductor, job.config, device, cluster)
            trainer.fit(task, training.steps(rank, at.epoch, at.step_in_epoch))
        outcome = "finished" if conductor.stop_signal else "success"
    finally:
        monitor.close()
        job.dataset.close()
        job.folder.release()
        for logger in loggers:
            logger.finalize(outcome)
    return conductor.stop_signal


def _trainer(
    conductor: Conductor,
    config: RunConfig,
    device: torch.device,
    cluster: ClusterEnvironment | None,
) -> lightning.Trainer:
    settings = config.training
    # Lightning's own environment keeps one process alone, even inside a SLURM job.
    spread: dict[str, Any] = {"plugins": [cluster or LightningEnvironment()]}
    gpus = _gpus(device, settings.processes, cluster) if device.type == "cuda" else []
    if cluster is not None:
        devices = [torch.device("cuda", number) for number in gpus] or None
        spread |= {"strategy": DDPStrategy(parallel_devices=devices), "num_nodes": settings.nodes}
    return lightning.Trainer(
        accelerator=device.type,
        devices=sorted(set(gpus)) or settings.processes,
        precision="bf16-mixed" if settings.in_bfloat16(device) else "32-true",
        callbacks=[conductor],
        max_epochs=1,
        logger=False,
        use_distributed_sampler=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **spread,
    )


def _gpus(device: torch.device, processes: int, cluster: ClusterEnvironment | None) -> list[int]:
    """The GPU of each of this machine's processes, by the number that the process knows it by."""
    first, visible = device.index or 0, usable_gpus()
    if visible == 1 and isinstance(cluster, SLURMEnvironment):
        return [0] * processes  # with --gpus-per-task=1, each task sees only its own
    if first + processes > visible:
        raise InputError(
            f"{processes} processes need as many GPUs, but this machine has {visible}; "
            f"lower --processes, or give --device cpu"
        )
    return list(range(first, first + processes))


def _logger(config: LoggerConfig, folder: RunFolder) -> Logger:
    path = config.class_path
    try:
        kind = resolve_name(path if "." in path else f"lightning.pytorch.loggers.{path}")
        if not (isinstance(kind, type) and issubclass(kind, Logger)):
            raise TypeError("it is not a Lightning logger")
        here = (
            {"save_dir": str(folder.path)}
            if "save_dir" in inspect.signature(kind).parameters
            else {}
        )
        return kind(**here | config.init_args)
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise InputError(f"training.loggers: {path}: {' '.join(str(error).split())}") from None


@contextmanager
def _signals_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """Let a GPU multiply in TensorFloat-32, which is precise enough to train with."""
    matmul = torch.backends.cuda.matmul
    with ExitStack() as stack:
        # Torch raises if the caller has made a choice through its newer setting, which then holds.
        with suppress(RuntimeError):
            stack.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
            matmul.allow_tf32 = True
        yield


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners and advice, which a user of `train_model` cannot act on."""
    levels = {
        log: log.level for log in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))
    }
    for log in levels:
        log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
