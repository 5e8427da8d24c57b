"""A training run, from files to a saved model."""

import csv
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import torch
import yaml
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from numpy.typing import NDArray

from pyg_hep.data import EventDataset, ShuffledBatches, Source, open_dataset
from pyg_hep.errors import InputError
from pyg_hep.io.outputs import PathLike, atomic_files, real_path, require_writable
from pyg_hep.models import Model
from pyg_hep.pretrained import MODEL_FILE, save_model
from pyg_hep.train.config import RunConfig, TrainingConfig, load_config
from pyg_hep.train.generation import GenerationTask
from pyg_hep.train.monitor import Monitor
from pyg_hep.train.schedule import Schedule
from pyg_hep.train.segmentation import SegmentationTask
from pyg_hep.train.task import Task

__all__ = ["last_metrics", "train_model"]

_METRICS_FILE = "metrics.csv"
_CONFIG_FILE = "config.yaml"
_RUN_FILES = (_CONFIG_FILE, _METRICS_FILE, MODEL_FILE)


def train_model(
    config: PathLike | RunConfig,
    data: Source,
    out: PathLike,
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Model:
    """Train a segmenter or a shower generator, holding some events out to validate on.

    Args:
        config: A YAML file, a `RunConfig`, or one of the names `hpst`, `hpst-paper`, `gat`,
            `showers`, `fpcd`, `fpcd-paper` and `caloscore`.
        data: Files, as for `open_dataset`, or an open data set. A segmenter needs truth.
        out: The folder for `model.safetensors`, `config.yaml` and `metrics.csv`. It must not
            hold an earlier run.
        minutes: Fit the whole learning-rate schedule into this time.
        epochs: Or into this many passes over the data. With neither, the config decides.
        seed: Decides the split, the first weights and the order of events.
        progress: Show a progress bar.

    Returns:
        The trained model, on the CPU and ready to predict.
    """
    start = time.monotonic()
    run = config if isinstance(config, RunConfig) else load_config(config)
    run = _override(run, minutes, epochs, seed)
    _require_no_run(out)
    dataset = open_dataset(data)
    settings = run.training
    training_events, validation_events = _split(dataset, settings)

    torch.manual_seed(settings.seed)
    task = _task(run, dataset)
    batch_events = None if run.generator is None else settings.batch_showers
    batches = partial(
        ShuffledBatches,
        dataset,
        seed=settings.seed,
        batch_hits=settings.batch_hits,
        batch_events=batch_events,
    )
    training, validation = batches(training_events), _Batches(list(batches(validation_events)))
    seconds = None if settings.minutes is None else 60 * settings.minutes
    schedule = Schedule(settings.epochs * len(training_events), seconds, start)
    monitor = Monitor(schedule, progress)
    with _quiet_lightning(), _tensor_cores():
        _trainer([schedule, monitor]).fit(task, training, validation)

    with atomic_files(out, _RUN_FILES) as folder:
        save_model(task.model, folder / MODEL_FILE)
        plain = run.model_dump(mode="json", exclude_none=True)
        (folder / _CONFIG_FILE).write_text(yaml.safe_dump(plain, sort_keys=False))
        with (folder / _METRICS_FILE).open("w", newline="") as file:
            writer = csv.DictWriter(file, monitor.history[0])
            writer.writeheader()
            writer.writerows(monitor.history)
    return task.model.cpu().eval()


def last_metrics(folder: PathLike) -> dict[str, float | None]:
    """The last row of a run's `metrics.csv`."""
    with (real_path(folder) / _METRICS_FILE).open() as file:
        *_, last = csv.DictReader(file)
    return {name: float(text) if text else None for name, text in last.items()}


class _Batches:
    """Lightning would take a list of batches for a list of loaders."""

    def __init__(self, batches: list[object]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[object]:
        return iter(self.batches)


def _override(
    run: RunConfig, minutes: float | None, epochs: int | None, seed: int | None
) -> RunConfig:
    if minutes is not None and epochs is not None:
        raise InputError("expected minutes or epochs, not both")
    values = run.training.model_dump()
    if epochs is not None:
        values |= {"epochs": epochs, "minutes": None}
    values |= {k: v for k, v in (("minutes", minutes), ("seed", seed)) if v is not None}
    return run.model_copy(update={"training": TrainingConfig.read(values, "training")})


def _task(run: RunConfig, dataset: EventDataset) -> Task:
    if run.segmenter is not None:
        return SegmentationTask(run.segmenter, run.training, dataset)
    assert run.generator is not None
    return GenerationTask(run.generator, run.training, dataset)


def _require_no_run(out: PathLike) -> None:
    targets = [Path(out, name) for name in _RUN_FILES]
    for target in targets:
        if real_path(target).exists():
            raise InputError(f"{out}: already holds {target.name}; choose another folder")
    require_writable(targets)


def _split(dataset: EventDataset, settings: TrainingConfig) -> tuple[NDArray, NDArray]:
    """Training and validation events, each in rising order."""
    events = len(dataset)
    if events < 2:
        raise InputError(f"{dataset.name}: training needs at least 2 events, but has {events}")
    wanted = min(round(events * settings.validation_share), settings.max_validation_events)
    order = np.random.default_rng(settings.seed).permutation(events)
    validation, training = np.split(order, [min(max(wanted, 1), events - 1)])
    return np.sort(training), np.sort(validation)


def _trainer(callbacks: list[lightning.Callback]) -> lightning.Trainer:
    return lightning.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=1,
        plugins=[LightningEnvironment()],  # one process, even inside a SLURM job
        callbacks=callbacks,
        max_epochs=-1,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """Let a GPU multiply in TensorFloat-32, which is precise enough to train with."""
    previous, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = previous


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners and advice, which a user of `train_model` cannot act on."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
            yield
    finally:
        logger.setLevel(level)
