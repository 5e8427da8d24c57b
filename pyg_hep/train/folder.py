"""The files of a run."""

import csv
import json
import platform
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any

import numpy as np

from pyg_hep import __version__
from pyg_hep.data import EventDataset
from pyg_hep.devices import choose_device
from pyg_hep.errors import InputError
from pyg_hep.io.outputs import SCRATCH_PREFIX, PathLike, atomic_file, real_path, require_writable
from pyg_hep.pretrained import CHECKPOINT_FILE, MODEL_FILE, save_model
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.config import RunConfig, load_config
from pyg_hep.train.monitor import History

__all__ = ["RunFolder", "describe_data", "first_difference", "last_metrics"]

FORMAT_VERSION = 2  # in version 1, `mirror: true` mirrored each view alone in any detector
_CONFIG, _RECORD, _METRICS, _CURVES = "config.yaml", "run.json", "metrics.csv", "curves.png"
_LOCK, _CHECKED_EVENTS = ".lock", 32
_FILES = _CONFIG, _RECORD, _METRICS, _CURVES, CHECKPOINT_FILE, MODEL_FILE
_LIBRARIES = "torch", "torch_geometric", "lightning", "numpy", "numba", "h5py"
# These change no weight, so they may differ when a run goes on.
_FREE_SETTINGS = {
    "training": {"checkpoint_seconds", "loggers", "device"},
    "sweep": True,
    "data": True,
}


class RunFolder:
    """A run is finished once its model exists. Its record is the first file to appear."""

    def __init__(self, path: PathLike) -> None:
        self.name, self.path = path, real_path(path)
        self.checkpoint, self.model = self.path / CHECKPOINT_FILE, self.path / MODEL_FILE
        self._as_found, self._lock = self._versions(), ExitStack()

    def require_unused(self) -> None:
        """Refuse a folder that holds any part of a run."""
        for name in _FILES:
            if (self.path / name).exists():
                advice = "" if self.model.exists() else ", or go on with --resume"
                raise InputError(
                    f"{self.name}: already holds {name}; choose another folder{advice}"
                )
        require_writable([f"{self.name}/{name}" for name in _FILES])

    def stored_overrides(self) -> dict[str, Any] | None:
        """What the call that began the run here gave beside its config, if there is such a run."""
        return self._record()["overrides"] if (self.path / _RECORD).exists() else None

    def require_same_run(self, config: RunConfig, dataset: EventDataset) -> None:
        """Refuse to go on with other settings or other data."""
        stored = load_config(self.path / _CONFIG) if (self.path / _CONFIG).exists() else config
        before, now = (
            self.migrated(run).model_dump(mode="json", exclude=_FREE_SETTINGS)  # type: ignore[arg-type]
            for run in (stored, config)
        )
        before["data"], now["data"] = self._record()["data"], describe_data(dataset)
        if difference := first_difference(before, now):
            raise InputError(f"{self.name}: its run {difference}; choose another folder")

    def migrated(self, config: RunConfig) -> RunConfig:
        """The config under which the run here goes on as it began."""
        if self._record()["version"] > 1:
            return config
        if (design := config.segmenter) is not None:
            design = design.model_copy(update={"prong_directions": False})
            config = config.model_copy(update={"segmenter": design})
        return config.with_training(mirror="views") if config.training.mirror is True else config

    def begin(self, config: RunConfig, overrides: Mapping[str, Any], dataset: EventDataset) -> None:
        """Claim the folder until `release`, clear what a kill left, and describe the run."""
        self._claim()
        for scratch in self.path.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(scratch, ignore_errors=True)
        if not (self.path / _RECORD).exists():
            versions = {"pyg_hep": __version__, "python": platform.python_version()}
            record = {
                "format_version": FORMAT_VERSION,
                "seed": config.training.seed,
                "overrides": dict(overrides),
                "device": choose_device(config.training.device).type,
                "versions": versions | {name: version(name) for name in _LIBRARIES},
                "files": [str(path) for path in dataset.paths],
                "data": describe_data(dataset),
            }
            with atomic_file(self.path / _RECORD) as scratch:
                scratch.write_text(json.dumps(record, indent=2) + "\n")
        if not (self.path / _CONFIG).exists():
            config.save(self.path / _CONFIG)

    def release(self) -> None:
        """Let another call have the folder."""
        self._lock.close()

    def write_history(self, history: History, draw: bool) -> None:
        """The table of validations and, if asked, the figure."""
        if history.rows:
            with (
                atomic_file(self.path / _METRICS) as scratch,
                scratch.open("w", newline="") as file,
            ):
                writer = csv.DictWriter(file, history.rows[0])
                writer.writeheader()
                writer.writerows(history.rows)
        if draw and history.losses:
            from pyg_hep import plot  # matplotlib is slow to import

            events, total, steps = np.array(history.losses).T
            figure = plot.plot_curves(events, total / steps, history.rows)
            plot.save_figure(figure, self.path / _CURVES)

    def finish(self, state: Checkpoint) -> None:
        """The model comes last, so a folder that has one has everything."""
        self.write_history(state.history, draw=True)
        save_model(state.model, self.model)
        self.checkpoint.unlink(missing_ok=True)

    def _claim(self) -> None:
        """The system drops the lock of a run that is killed. Some file systems have no locks."""
        self.path.mkdir(parents=True, exist_ok=True)
        file = self._lock.enter_context((self.path / _LOCK).open("a"))
        try:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):
                raise InputError(f"{self.name}: another run is writing there") from None
        self._lock.callback((self.path / _LOCK).unlink, missing_ok=True)
        if self._versions() != self._as_found:
            raise InputError(f"{self.name}: another run has written there since this one began")

    def _versions(self) -> dict[str, int]:
        found = {}
        for name in _FILES:
            with suppress(OSError):
                found[name] = (self.path / name).stat().st_mtime_ns
        return found

    def _record(self) -> dict[str, Any]:
        try:
            record = json.loads((self.path / _RECORD).read_bytes())
            if (found := record["format_version"]) in range(1, FORMAT_VERSION + 1):
                return {"version": found} | {n: dict(record[n]) for n in ("overrides", "data")}
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{self.path / _RECORD}: is damaged") from None
        raise InputError(f"{self.name}: has format version {found}; upgrade pyg_hep")


def describe_data(dataset: EventDataset) -> dict[str, Any]:
    """What tells data sets apart, wherever their files have been moved."""
    sizes, count = dataset.sizes, min(len(dataset), _CHECKED_EVENTS)
    hits = dataset.columns(np.linspace(0, len(sizes) - 1, count).astype(np.int64)).hits
    # Half precision, so that another machine's rounding in a reader hardly ever shows.
    with np.errstate(over="ignore"):
        sample = [hits[name].astype("<f2") for name in ("pos", "x", "y", "prong") if name in hits]
    return {
        "events": len(sizes),
        "hits": int(sizes.sum()),
        "geometry": str(dataset.geometry),
        "views": list(dataset.views),
        "classes": list(dataset.classes),
        "checksum": zlib.crc32(b"".join(rows.tobytes() for rows in (sizes.astype("<i8"), *sample))),
    }


def first_difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first nested key whose values differ, in words. A later release may have more keys."""
    old, new = dict(_flattened(before)), dict(_flattened(now))
    for key in old:
        if old[key] != new.get(key):
            return f"has {key} = {old[key]}, but this call has {new.get(key)}"
    return None


def last_metrics(folder: PathLike) -> dict[str, float | None]:
    """The last row of a run's `metrics.csv`."""
    with (real_path(folder) / _METRICS).open() as file:
        *_, last = csv.DictReader(file)
    return {name: float(text) if text else None for name, text in last.items()}


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
