"""The search for hyperparameters, on Optuna."""

import csv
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
from pyg_hep.io.outputs import PathLike, atomic_file, real_path, require_writable
from pyg_hep.progress import progress_bar
from pyg_hep.train.config import RunConfig, SweepConfig, load_config
from pyg_hep.train.folder import describe_data, first_difference, last_metrics
from pyg_hep.train.run import open_training_data, train_model
from pyg_hep.train.search_space import Space, checked_space, suggest, values_of, with_values
from pyg_hep.train.task import Diverged
from pyg_hep.workers import threads_for, worker_pool

__all__ = ["sweep"]

FORMAT_VERSION = 1
_JOURNAL, _BEST, _TABLE, _FIGURE = "study.log", "best.yaml", "trials.csv", "trials.png"


@dataclass(frozen=True)
class _Search:
    """What each worker needs."""

    config: RunConfig
    space: Space
    dataset: EventDataset
    folder: Path
    trials: int

    def study(self) -> Any:
        """A journal file suits many writers, even on a network file system."""
        import optuna
        from optuna.storages import journal

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        path = str(self.folder / _JOURNAL)
        storage = journal.JournalStorage(
            journal.JournalFileBackend(path, journal.JournalFileOpenLock(path))
        )
        direction = "minimize" if self.config.segmenter is None else "maximize"
        return optuna.create_study(
            storage=storage, study_name="sweep", direction=direction, load_if_exists=True
        )

    def work(self, most: int) -> None:
        """Run up to `most` trials, while the study lacks any."""
        import optuna

        study = self.study()
        for _ in range(most):
            if len(_finished(study)) >= self.trials:
                return
            study.sampler = optuna.samplers.RandomSampler()
            trial = study.ask()
            # Seeded by the trial's number, so neither other workers nor a restart repeat it.
            seed = np.random.SeedSequence([self.config.training.seed, trial.number]).generate_state(
                1
            )
            study.sampler = optuna.samplers.TPESampler(seed=int(seed[0]), multivariate=False)
            values = {key: suggest(trial, key, options) for key, options in self.space.items()}
            metrics = self._train(values, self.folder / "trials" / str(trial.number))
            if metrics is None:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            else:
                study.tell(trial, _score(metrics, self))

    def _train(self, values: dict[str, Any], folder: Path) -> dict[str, float | None] | None:
        """None for values that do not go together, diverge, or need too much memory."""
        try:
            config = with_values(self.config, values)
        except InputError:
            return None
        try:
            train_model(config, self.dataset, folder, progress=False)
        except (Diverged, torch.OutOfMemoryError):
            return None
        return last_metrics(folder)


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
    whole = config if isinstance(config, RunConfig) else load_config(config)
    given = {name: v for name, v in (("trials", trials), ("share", share)) if v is not None}
    plan = SweepConfig.read((whole.sweep or SweepConfig()).model_dump() | given, "sweep")
    short = whole.overridden(minutes=minutes, epochs=epochs, seed=seed, device=device)
    short = short.with_training(processes=1, nodes=1, validation_share=plan.validation_share)
    if workers < 1:
        raise InputError(f"expected at least 1 worker, got {workers}")
    space, dataset = checked_space(whole, plan), open_training_data(data, whole)
    order = np.random.default_rng(short.training.seed).permutation(len(dataset))
    part = dataset[np.sort(order[: max(round(plan.share * len(dataset)), 2)])]
    search = _Search(short, space, part, real_path(out), plan.trials)
    study = _open_study(search, out, dataset)
    _run_trials(search, study, workers, progress)

    scored = [trial for trial in _finished(study) if trial.value is not None]
    if not scored:
        raise InputError(
            f"{out}: no trial has a score; their settings clashed, or their loss became NaN"
        )
    best = with_values(whole, values_of(study.best_trial, space))
    best = best.model_copy(update={"sweep": None, "data": dataset.options})
    _write_results(search, study, best)
    return best


def _score(metrics: Mapping[str, float | None], search: _Search) -> float:
    """The mean of AUC and segmentation accuracy, or a generator's held-out loss."""
    segments = search.config.segmenter is not None
    losses = [name for name in metrics if name.endswith("_loss") and name != "training_loss"]
    names = ["ovr_auc", "segmentation_accuracy"] if segments else losses
    scores = [score for name in names if (score := metrics[name]) is not None]
    if not scores:
        raise InputError(f"{search.dataset.name}: too few events are held out; raise --share")
    return float(np.mean(scores) if segments else np.sum(scores))


def _finished(study: Any) -> list[Any]:
    """A trial that was killed stays unfinished, and is not counted."""
    return [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]


def _open_study(search: _Search, out: PathLike, dataset: EventDataset) -> Any:
    names = _JOURNAL, _BEST, _TABLE, _FIGURE
    require_writable([Path(out, name) for name in names], dataset.inputs)
    if not (search.folder / _JOURNAL).exists():
        for name in *names, "trials":
            if (search.folder / name).exists():
                raise InputError(f"{out}: already holds {name}, but no search to go on with")
    search.folder.mkdir(parents=True, exist_ok=True)
    _mend(search.folder / _JOURNAL)
    study = search.study()
    free = {"training": {"device", "loggers"}, "sweep": True, "data": True}
    now = search.config.model_dump(mode="json", exclude=free)  # type: ignore[arg-type]
    now |= {"format_version": FORMAT_VERSION, "data": describe_data(search.dataset)}
    now["space"] = sorted(f"{key}: {options}" for key, options in search.space.items())
    if study.trials and (difference := first_difference(study.user_attrs["search"], now)):
        raise InputError(f"{out}: its search {difference}; choose another folder")
    study.set_user_attr("search", now)
    return study


def _mend(journal: Path) -> None:
    """Drop a last line that a crash or a full disk cut short."""
    from optuna.storages.journal import JournalFileOpenLock

    if journal.exists() and journal.read_bytes()[-1:] not in (b"", b"\n"):
        (lock := JournalFileOpenLock(str(journal))).acquire()
        try:
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        finally:
            lock.release()


def _run_trials(search: _Search, study: Any, workers: int, progress: bool) -> None:
    done = len(_finished(study))
    left = max(search.trials - done, 0)
    with progress_bar(progress, "searching", search.trials, unit=" trials", initial=done) as bar:
        if (workers := min(workers, left)) <= 1:
            for _ in range(left):
                search.work(1)
                bar.update(len(_finished(study)) - bar.n)
            return
        gpus = 0 if search.config.training.device else usable_gpus()
        with worker_pool(workers, threads_for(workers)) as pool:
            running = set()
            for number in range(workers):
                own = search.config.overridden(device=f"cuda:{number % gpus}" if gpus else None)
                share = len(range(number, left, workers))
                running.add(pool.submit(replace(search, config=own).work, share))
            while running:
                ended, running = wait(running, timeout=1)
                for worker in ended:
                    worker.result()
                bar.update(len(_finished(study)) - bar.n)


def _write_results(search: _Search, study: Any, best: RunConfig) -> None:
    from pyg_hep import plot  # matplotlib is slow to import

    rows = [
        {"trial": trial.number, "score": trial.value, **values_of(trial, search.space)}
        for trial in _finished(study)
    ]
    best.save(search.folder / _BEST)
    with atomic_file(search.folder / _TABLE) as scratch, scratch.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    plot.save_figure(plot.plot_trials(rows, study.best_trial.number), search.folder / _FIGURE)
