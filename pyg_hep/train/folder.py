"""The files of a run."""

import csv
import json
import platform
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_hep import __version__
from pyg_hep.data import EventDataset
from pyg_hep.devices import choose_device
from pyg_hep.errors import InputError
from pyg_hep.io.outputs import SCRATCH_PREFIX, PathLike, atomic_file, real_path, require_writable
from pyg_hep.pretrained import CHECKPOINT_FILE, MODEL_FILE
from pyg_hep.pretrained.model_file import save_with_training
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.config import RunConfig, load_config
from pyg_hep.train.monitor import History

__all__ = ["RunFolder", "describe_data", "first_difference", "last_metrics", "write_table"]

FORMAT_VERSION = 2  # in version 1, `mirror: true` mirrored each view alone in any detector
_CONFIG = "config.yaml"
_RECORD = "run.json"
_METRICS = "metrics.csv"
_CURVES = "curves.png"
_LOCK = ".lock"
_FILES = _CONFIG, _RECORD, _METRICS, _CURVES, CHECKPOINT_FILE, MODEL_FILE
_LIBRARIES = "torch", "torch_geometric", "lightning", "numpy", "numba", "h5py"
_EVENTS_IN_CHECKSUM = 32
# The keys of these sections are the user's, so one more of them is a difference too.
_NAMED_BY_USER = "heads", "losses", "class_weights"
# These change no weight, so they may differ when a run goes on.
_FREE_SETTINGS: Any = {
    "training": {"checkpoint_seconds", "loggers", "device"},
    "sweep": True,
    "data": True,
}


class _Record(NamedTuple):
    """What a run that goes on needs from its `run.json`."""

    format_version: int
    overrides: dict[str, Any]
    data: dict[str, Any]


class RunFolder:
    """The folder of a run. `run.json` is the first file to appear, and the model is the last."""

    def __init__(self, path: PathLike) -> None:
        self.name = path
        self.path = real_path(path)
        self.checkpoint = self.path / CHECKPOINT_FILE
        self.model = self.path / MODEL_FILE
        self._times_as_found = self._modification_times()
        self._lock = ExitStack()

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
        """The settings that the first call gave beside its config. None if no run has begun."""
        if not (self.path / _RECORD).exists():
            return None
        return self._read_record().overrides

    def require_same_run(self, config: RunConfig, dataset: EventDataset) -> None:
        """Refuse to go on with other settings or other data."""
        stored = load_config(self.path / _CONFIG) if (self.path / _CONFIG).exists() else config
        before = self.migrated(stored).model_dump(mode="json", exclude=_FREE_SETTINGS)
        before["data"] = self._read_record().data
        now = self.migrated(config).model_dump(mode="json", exclude=_FREE_SETTINGS)
        now["data"] = describe_data(dataset)
        if difference := first_difference(before, now):
            raise InputError(f"{self.name}: its run {difference}; choose another folder")

    def migrated(self, config: RunConfig) -> RunConfig:
        """The config under which a run of an earlier release goes on as it began."""
        if self._read_record().format_version > 1:
            return config
        if config.segmenter is not None:
            segmenter = config.segmenter.model_copy(update={"prong_directions": False})
            config = config.model_copy(update={"segmenter": segmenter})
        if config.training.mirror is True:
            config = config.with_training(mirror="views")
        return config

    def begin(self, config: RunConfig, overrides: Mapping[str, Any], dataset: EventDataset) -> None:
        """Claim the folder until `release`, clear what a kill left, and describe the run."""
        self._claim()
        for scratch in self.path.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(scratch, ignore_errors=True)
        if not (self.path / _RECORD).exists():
            self._write_record(config, overrides, dataset)
        if not (self.path / _CONFIG).exists():
            config.save(self.path / _CONFIG)

    def release(self) -> None:
        """Let another call have the folder."""
        self._lock.close()

    def write_checkpoint(self, state: Checkpoint) -> None:
        """Write the checkpoint, and the table of validations so far."""
        state.save(self.checkpoint)
        if state.history.rows:
            write_table(state.history.rows, self.path / _METRICS)

    def draw_curves(self, history: History) -> None:
        """Write the figure of the loss and the scores."""
        from pyg_hep import plot  # matplotlib is slow to import

        events, loss_sums, steps = np.array(history.losses).T
        figure = plot.plot_curves(events, loss_sums / steps, history.rows)
        plot.save_figure(figure, self.path / _CURVES)

    def finish(self, state: Checkpoint) -> None:
        """Write the results. The model comes last, so a folder that has one has everything."""
        write_table(state.history.rows, self.path / _METRICS)
        self.draw_curves(state.history)
        save_with_training(state.model, self.model, {}, None)
        self.checkpoint.unlink(missing_ok=True)

    def _claim(self) -> None:
        """Lock the folder. The system drops the lock of a run that is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        file = self._lock.enter_context((self.path / _LOCK).open("a"))
        try:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{self.name}: another run is writing there") from None
        except OSError:
            pass  # some file systems have no locks
        self._lock.callback((self.path / _LOCK).unlink, missing_ok=True)
        if self._modification_times() != self._times_as_found:
            raise InputError(f"{self.name}: another run has written there since this one began")

    def _modification_times(self) -> dict[str, int]:
        times = {}
        for name in _FILES:
            with suppress(OSError):
                times[name] = (self.path / name).stat().st_mtime_ns
        return times

    def _write_record(
        self, config: RunConfig, overrides: Mapping[str, Any], dataset: EventDataset
    ) -> None:
        versions = {"pyg_hep": __version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in _LIBRARIES}
        record = {
            "format_version": FORMAT_VERSION,
            "seed": config.training.seed,
            "overrides": dict(overrides),
            "device": choose_device(config.training.device).type,
            "versions": versions,
            "files": [str(path) for path in dataset.paths],
            "data": describe_data(dataset),
        }
        with atomic_file(self.path / _RECORD) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n")

    def _read_record(self) -> _Record:
        try:
            record = json.loads((self.path / _RECORD).read_bytes())
            found = record["format_version"]
            if found in range(1, FORMAT_VERSION + 1):
                return _Record(found, dict(record["overrides"]), dict(record["data"]))
        except KeyError, TypeError, ValueError:
            raise InputError(f"{self.path / _RECORD}: is damaged") from None
        raise InputError(f"{self.name}: has format version {found}; upgrade pyg_hep")


def describe_data(dataset: EventDataset) -> dict[str, Any]:
    """What tells data sets apart, wherever their files have been moved."""
    return {
        "events": len(dataset),
        "hits": int(dataset.sizes.sum()),
        "geometry": str(dataset.geometry),
        "views": list(dataset.views),
        "classes": list(dataset.classes),
        "checksum": _checksum(dataset),
    }


def first_difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first nested key whose values differ, in words. A later release may have more keys."""
    new_values = dict(_flattened(now))
    for key, old_value in _flattened(before):
        if old_value != new_values.get(key):
            return f"has {key} = {old_value}, but this call has {new_values.get(key)}"
    return None


def last_metrics(folder: PathLike) -> dict[str, float | None]:
    """The last row of a run's `metrics.csv`."""
    with (real_path(folder) / _METRICS).open() as file:
        *_, last = csv.DictReader(file)
    return {name: float(text) if text else None for name, text in last.items()}


def write_table(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Replace a CSV file atomically. The first row names the columns."""
    with atomic_file(path) as scratch, scratch.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _checksum(dataset: EventDataset) -> int:
    """Of every event's size, and of the hits of a few events spread over the data."""
    count = min(len(dataset), _EVENTS_IN_CHECKSUM)
    hits = dataset.columns(np.linspace(0, len(dataset) - 1, count).astype(np.int64)).hits
    checksum = zlib.crc32(dataset.sizes.astype("<i8").tobytes())
    for name in "pos", "x", "y", "prong":
        if name in hits:
            # Half precision, so that another machine's rounding in a reader hardly ever shows.
            with np.errstate(over="ignore"):
                checksum = zlib.crc32(hits[name].astype("<f2").tobytes(), checksum)
    return checksum


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if value and isinstance(value, Mapping) and key not in _NAMED_BY_USER:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
