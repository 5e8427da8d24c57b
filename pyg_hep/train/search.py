"""The search for hyperparameters, on Optuna."""

import os
from collections.abc import Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_hep.data import EventDataset, Source
from pyg_hep.devices import usable_gpus
from pyg_hep.errors import InputError, require_extra
from pyg_hep.io.outputs import PathLike, real_path, require_writable
from pyg_hep.progress import progress_bar
from pyg_hep.train.config import RunConfig, SweepConfig, load_config
from pyg_hep.train.folder import describe_data, first_difference, last_metrics, write_table
from pyg_hep.train.run import open_training_data, train_model
from pyg_hep.train.search_space import Space, checked_space, suggest, values_of, with_values
from pyg_hep.train.task import Diverged
from pyg_hep.workers import threads_for, worker_pool

__all__ = ["sweep"]

FORMAT_VERSION = 1
_JOURNAL = "study.log"
_BEST = "best.yaml"
_TABLE = "trials.csv"
_FIGURE = "trials.png"
_FILES = _JOURNAL, _BEST, _TABLE, _FIGURE
_RUNS = "trials"
# These change no score, so they may differ when a search goes on.
_FREE_SETTINGS: Any = {"training": {"device", "loggers"}, "sweep": True, "data": True}


@dataclass(frozen=True)
class _Search:
    """What each worker of a search needs. `config` is that of a trial, before its values."""

    config: RunConfig
    space: Space
    dataset: EventDataset
    folder: Path
    trials: int

    def study(self) -> Any:
        """Open the study. Its journal file suits many writers, even on a network file system."""
        import optuna
        from optuna.storages import journal

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        path = str(self.folder / _JOURNAL)
        backend = journal.JournalFileBackend(path, journal.JournalFileOpenLock(path))
        storage = journal.JournalStorage(backend)
        direction = "minimize" if self.config.segmenter is None else "maximize"
        return optuna.create_study(
            storage=storage, study_name="sweep", direction=direction, load_if_exists=True
        )

    def run_trials(self, count: int) -> None:
        """Run up to `count` trials. Stop early once the study has enough."""
        study = self.study()
        for _ in range(count):
            if len(_finished_trials(study)) >= self.trials:
                return
            self._run_trial(study)

    def _run_trial(self, study: Any) -> None:
        import optuna

        # The real sampler is seeded by the trial's number, so that neither other workers nor a
        # restart repeat its values. That number is known only after asking.
        study.sampler = optuna.samplers.RandomSampler()
        trial = study.ask()
        entropy = np.random.SeedSequence([self.config.training.seed, trial.number])
        seed = int(entropy.generate_state(1)[0])
        study.sampler = optuna.samplers.TPESampler(seed=seed, multivariate=False)

        values = {key: suggest(trial, key, options) for key, options in self.space.items()}
        metrics = self._train(values, self.folder / _RUNS / str(trial.number))
        if metrics is None:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, self._score(metrics))

    def _train(self, values: dict[str, Any], folder: Path) -> dict[str, float | None] | None:
        """The last scores, or None if the values clash, diverge or need too much memory."""
        try:
            config = with_values(self.config, values)
        except InputError:
            return None
        try:
            train_model(config, self.dataset, folder, progress=False)
        except Diverged, torch.OutOfMemoryError:
            return None
        return last_metrics(folder)

    def _score(self, metrics: Mapping[str, float | None]) -> float:
        """The mean of AUC and segmentation accuracy, or a generator's summed held-out losses."""
        is_segmenter = self.config.segmenter is not None
        if is_segmenter:
            names = ["ovr_auc", "segmentation_accuracy"]
        else:
            names = [name for name in metrics if name.endswith("_loss") and name != "training_loss"]
        scores = [score for name in names if (score := metrics[name]) is not None]
        if not scores:
            raise InputError(f"{self.dataset.name}: too few events are held out; raise --share")
        return float(np.mean(scores) if is_segmenter else np.sum(scores))


def sweep(
    config: PathLike | RunConfig,
    data: Source,
    out: PathLike,
    *,
    trials: int | None = None,
    share: float | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    workers: int = 1,
    device: str | None = None,
    progress: bool = True,
) -> RunConfig:
    """Train many short runs on a share of the data, and write the best one's config.

    The same call goes on with an earlier search in `out`, or joins one that is running.

    Args:
        config: As for `train_model`. Its `sweep` section may say what to vary.
        data: Files, as for `open_dataset`, or an open data set.
        out: The folder for `best.yaml`, `trials.csv`, `trials.png` and each trial's run.
        trials: How many the search should have in all. The default is 20.
        share: The share of the events that every trial uses. The default is 0.1.
        minutes: The time of each trial.
        epochs: Or its passes over its share. The default is the config's budget.
        seed: Decides the share, the suggestions and each run.
        workers: Trials at a time.
        device: `cpu`, `cuda` or `cuda:N`. By default workers take the GPUs in turn.
        progress: Show a progress bar.

    Returns:
        What `best.yaml` holds: `config`, with the best values and its own budget.
    """
    require_extra("sweep", "a sweep", "optuna")
    if workers < 1:
        raise InputError(f"expected at least 1 worker, got {workers}")
    full_config = config if isinstance(config, RunConfig) else load_config(config)
    plan = _plan(full_config, trials=trials, share=share)
    trial_config = full_config.overridden(minutes=minutes, epochs=epochs, seed=seed, device=device)
    trial_config = trial_config.with_training(
        processes=1, nodes=1, validation_share=plan.validation_share
    )
    space = checked_space(full_config, plan)
    dataset = open_training_data(data, full_config)
    trial_events = _random_share(dataset, plan.share, trial_config.training.seed)

    search = _Search(trial_config, space, trial_events, real_path(out), plan.trials)
    study = _open_study(search, out, dataset)
    _run_search(search, study, workers, progress)

    if all(trial.value is None for trial in _finished_trials(study)):
        raise InputError(
            f"{out}: no trial has a score; their settings clashed, or their loss became NaN"
        )
    best = with_values(full_config, values_of(study.best_trial, space))
    best = best.model_copy(update={"sweep": None, "data": dataset.options})
    _write_results(search, study, best)
    return best


def _plan(config: RunConfig, **overrides: float | None) -> SweepConfig:
    """The config's `sweep` section, with the overrides that are not None."""
    settings = (config.sweep or SweepConfig()).model_dump()
    settings |= {name: value for name, value in overrides.items() if value is not None}
    return SweepConfig.read(settings, "sweep")


def _random_share(dataset: EventDataset, share: float, seed: int) -> EventDataset:
    count = max(round(share * len(dataset)), 2)  # one event to train on, and one to hold out
    order = np.random.default_rng(seed).permutation(len(dataset))
    return dataset[np.sort(order[:count])]


def _finished_trials(study: Any) -> list[Any]:
    """A trial that was killed stays unfinished, and is not counted."""
    return [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]


def _open_study(search: _Search, out: PathLike, dataset: EventDataset) -> Any:
    """A new study, or the one in the folder if it has the same settings and data."""
    require_writable([Path(out, name) for name in _FILES], dataset.inputs)
    if not (search.folder / _JOURNAL).exists():
        for name in *_FILES, _RUNS:
            if (search.folder / name).exists():
                raise InputError(f"{out}: already holds {name}, but no search to go on with")
    search.folder.mkdir(parents=True, exist_ok=True)
    _drop_unfinished_line(search.folder / _JOURNAL)
    study = search.study()

    description = search.config.model_dump(mode="json", exclude=_FREE_SETTINGS)
    description["format_version"] = FORMAT_VERSION
    description["data"] = describe_data(search.dataset)
    description["space"] = sorted(f"{key}: {options}" for key, options in search.space.items())
    if study.trials and (difference := first_difference(study.user_attrs["search"], description)):
        raise InputError(f"{out}: its search {difference}; choose another folder")
    study.set_user_attr("search", description)
    return study


def _drop_unfinished_line(journal: Path) -> None:
    """A crash or a full disk can cut the journal's last line short."""
    from optuna.storages.journal import JournalFileOpenLock

    if not journal.exists() or journal.read_bytes()[-1:] in (b"", b"\n"):
        return
    lock = JournalFileOpenLock(str(journal))
    lock.acquire()
    try:
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
    finally:
        lock.release()


def _run_search(search: _Search, study: Any, workers: int, progress: bool) -> None:
    done = len(_finished_trials(study))
    left = max(search.trials - done, 0)
    workers = min(workers, left)
    with progress_bar(progress, "searching", search.trials, unit=" trials", initial=done) as bar:
        if workers <= 1:
            for _ in range(left):
                search.run_trials(1)
                bar.update(len(_finished_trials(study)) - bar.n)
            return
        with worker_pool(workers, threads_for(workers)) as pool:
            running = set()
            for number in range(workers):
                own_trials = len(range(number, left, workers))
                running.add(pool.submit(_for_worker(search, number).run_trials, own_trials))
            while running:
                ended, running = wait(running, timeout=1)
                for worker in ended:
                    worker.result()  # raises the worker's error
                bar.update(len(_finished_trials(study)) - bar.n)


def _for_worker(search: _Search, number: int) -> _Search:
    """Unless a device was chosen, workers take the GPUs in turn."""
    if search.config.training.device or not usable_gpus():
        return search
    return replace(search, config=search.config.overridden(device=f"cuda:{number % usable_gpus()}"))


def _write_results(search: _Search, study: Any, best: RunConfig) -> None:
    from pyg_hep import plot  # matplotlib is slow to import

    rows = [
        {"trial": trial.number, "score": trial.value, **values_of(trial, search.space)}
        for trial in _finished_trials(study)
    ]
    best.save(search.folder / _BEST)
    write_table(rows, search.folder / _TABLE)
    figure = plot.plot_trials(rows, study.best_trial.number)
    plot.save_figure(figure, search.folder / _FIGURE)
