"""A training run, from files to a saved model."""

import signal
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep.data import EventDataset, Source, open_dataset
from pyg_hep.devices import choose_device
from pyg_hep.errors import InputError
from pyg_hep.io.opening import open_with_known_binning
from pyg_hep.io.outputs import PathLike
from pyg_hep.models import Model, ShowerGenerator
from pyg_hep.pretrained import load_model
from pyg_hep.pretrained.model_file import require_rebuildable
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.config import RunConfig, TrainingConfig, load_config
from pyg_hep.train.fine_tune import config_to_train, freeze, with_design_of
from pyg_hep.train.folder import RunFolder
from pyg_hep.train.generation import new_generator
from pyg_hep.train.loop import RunSetup
from pyg_hep.train.new_segmenter import new_segmenter
from pyg_hep.train.processes import fit_in_processes, launched_cluster

__all__ = ["open_training_data", "train_model"]

_BUDGETS = {"minutes", "epochs", "steps"}
_IN_MEMORY = "a model in memory"


def train_model(
    config: PathLike | RunConfig | Model,
    data: Source,
    out: PathLike,
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    init: PathLike | Model | None = None,
    class_weights: Mapping[str, float] | None = None,
    resume: bool = False,
    processes: int | None = None,
    nodes: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Model:
    """Train a segmenter or a shower generator, holding some events out to validate on.

    SIGTERM, SIGUSR1 and Ctrl-C write a checkpoint. `SystemExit` or `KeyboardInterrupt` follows.

    Args:
        config: A YAML file, a `RunConfig`, or the name of a bundled one, such as `hpst` or
            `showers`. The other arguments override it.
            Or a model, of which a copy is trained from its present weights, on the data's scales.
            Parameters that need no gradient stay as they are.
        data: Files, as for `open_dataset`, or an open data set. A segmenter needs truth.
        out: The folder for the model, its config, its history and its checkpoint. It must not
            hold an earlier run, unless that is resumed.
        minutes: Fit the whole learning-rate schedule into this time.
        epochs: Or into this many passes over the data.
        steps: Or into this many steps.
        seed: Decides the split, the first weights and the order of events.
        init: Fine-tune this model, which may also be anything that `load_model` takes.
        class_weights: A factor on the class loss of the hits of each named class.
        resume: Go on with the run in `out`. If there is none, it starts; if it is finished, its
            model is returned.
        processes: How many share the work on each machine, with a GPU each if there are GPUs.
        nodes: How many machines `srun` or `torchrun` has started them on.
        device: `cpu`, `cuda` or `cuda:N`. The default is the GPU, if there is one.
        progress: Show a progress bar.

    Returns:
        The trained model, on the CPU and ready to predict.
    """
    start = time.monotonic()
    folder = RunFolder(out)
    if isinstance(config, Model):
        if init is not None:
            raise InputError("expected a model to train, or init, but not both")
        init = config
        config = config_to_train(config)
    stored = folder.stored_overrides() if resume else None
    if stored is None:
        folder.require_unused()
    arguments: dict[str, Any] = {"minutes": minutes, "epochs": epochs, "steps": steps, "seed": seed}
    arguments |= {"processes": processes, "nodes": nodes, "class_weights": class_weights}
    overrides = _overrides(arguments | _settings_for_init(init), stored or {})
    run = config if isinstance(config, RunConfig) else load_config(config)
    run = run.overridden(**overrides, device=device)
    choose_device(run.training.device)
    cluster = launched_cluster(run.training)

    saved = next((path for path in (folder.model, folder.checkpoint) if path.exists()), None)
    source = _model_to_start_from(run.training.init, saved or init)
    dataset = open_training_data(data, run, source)
    if source is not None:
        run = with_design_of(run, source, dataset)
    dataset = _with_needed_features(dataset, run)
    if stored is not None:
        folder.require_same_run(run, dataset)
        if saved == folder.model:
            folder.checkpoint.unlink(missing_ok=True)  # a kill may have left it
            return load_model(saved)
        run = folder.migrated(run)

    training, validation = _split(dataset, run.training)
    state = Checkpoint.load(saved) if saved else Checkpoint(_new_model(run, dataset, source))
    freeze(state.model, run.training.frozen)
    run = run.model_copy(update={"data": dataset.options})
    recorded = run.training.model_dump(mode="json", include=set(overrides))
    setup = RunSetup(run, recorded, dataset, training, validation, state, folder, start, progress)
    if stop := fit_in_processes(setup, cluster):
        raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
    return state.model.cpu().eval()


def open_training_data(
    data: Source, config: RunConfig, source: Model | None = None
) -> EventDataset:
    """Open files with the config's `data` settings. The model `source` may supply their binning."""
    if isinstance(data, EventDataset):
        return data
    known = [source.grid] if isinstance(source, ShowerGenerator) else []
    options = config.data.model_dump(exclude_defaults=True)
    return open_dataset(open_with_known_binning(data, known, **options))


def _settings_for_init(init: PathLike | Model | None) -> dict[str, Any]:
    if not isinstance(init, Model):
        return {"init": init and str(init)}
    require_rebuildable(init)
    frozen = [name for name, weights in init.named_parameters() if not weights.requires_grad]
    return {"init": _IN_MEMORY, "frozen": frozen or None}


def _overrides(arguments: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run that goes on keeps the arguments that it began with, unless they are given again."""
    given = {name: value for name, value in arguments.items() if value is not None}
    replaced = _BUDGETS if _BUDGETS & given.keys() else ()
    return {name: value for name, value in stored.items() if name not in replaced} | given


def _model_to_start_from(setting: str | None, found: PathLike | Model | None) -> Model | None:
    """`setting` is `training.init`. A model `found` in the folder or the call comes first."""
    if not setting:
        return None
    if found is None and setting == _IN_MEMORY:
        raise InputError("training.init: was a model in memory; give --init, or delete that line")
    return found if isinstance(found, Model) else load_model(found or setting)


def _with_needed_features(dataset: EventDataset, run: RunConfig) -> EventDataset:
    """Those that a segmenter reads, and those that its extra heads learn."""
    if run.segmenter is None:
        return dataset
    learned = [name for name in run.segmenter.head_truth if dataset.has_feature(name)]
    return dataset.with_features([*(run.segmenter.features or ()), *learned], "the segmenter")


def _new_model(run: RunConfig, dataset: EventDataset, source: Any) -> Model:
    """`source` is None, or a model of the config's kind."""
    torch.manual_seed(run.training.seed)
    if run.segmenter is not None:
        return new_segmenter(run.segmenter, dataset, source)
    assert run.generator is not None
    return new_generator(run.generator, dataset, run.training.seed, source)


def _split(dataset: EventDataset, settings: TrainingConfig) -> tuple[NDArray, NDArray]:
    """Training and validation events, each in rising order."""
    events = len(dataset)
    least = settings.world_size + 1
    if events < least:
        raise InputError(
            f"{dataset.name}: training needs at least {least} events, but has {events}"
        )
    wanted = min(round(events * settings.validation_share), settings.max_validation_events)
    order = np.random.default_rng(settings.seed).permutation(events)
    validation, training = np.split(order, [min(max(wanted, 1), events - least + 1)])
    return np.sort(training), np.sort(validation)
