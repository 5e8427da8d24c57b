"""Prediction files: a row for each hit, in the input's order, and tables of prongs and events."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from pyg_hep.geometry import Detector
from pyg_hep.io.hdf5 import HDF5File, extend
from pyg_hep.io.hits import HitColumns, pointers
from pyg_hep.io.outputs import PathLike
from pyg_hep.schema import EVENT_CLASSES, IDENTIFIERS, NONE
from pyg_hep.settings import Settings

__all__ = ["PredictionFile", "PredictionWriter", "Predictions", "Space", "write_predictions"]

FORMAT_VERSION = 2  # version 1 has no events, and fewer fields for a prong
PROBABILITY, PRONG = "class_probability", "prong"
_EVENTS, _SPACE = "events", "space"


class Space(Settings):
    """What the model knew of the units of `pos`."""

    pixel: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    detector: Detector | None = None


class PredictionWriter:
    """Fills a file batch by batch. `write_predictions` makes one."""

    def __init__(self, file: h5py.File, hits: int) -> None:
        self._row, self._file, self._hits = 0, file, hits

    def append(self, columns: HitColumns, probability: NDArray, prong: NDArray) -> None:
        """Add the results for the hits of `columns`."""
        results = {PROBABILITY: probability.astype(np.float32, copy=False), PRONG: prong}
        for name, rows in (results | _identifiers(columns, columns.event)).items():
            dataset = self._file.require_dataset(name, (self._hits, *rows.shape[1:]), rows.dtype)
            dataset[self._row : self._row + len(rows)] = rows
        self._row += len(prong)

    def append_table(self, title: str, columns: HitColumns, table: Mapping[str, NDArray]) -> None:
        """Add rows to `prongs` or `events`. The column `event` counts the events of `columns`."""
        fields = _identifiers(columns, table["event"])
        fields |= {name: rows for name, rows in table.items() if name != "event"}
        layout = [(name, rows.dtype, rows.shape[1:]) for name, rows in fields.items()]
        records = np.empty(len(table["event"]), layout)
        for name, rows in fields.items():
            records[name] = rows
        extend(self._file, title, records)


def _identifiers(columns: HitColumns, event: NDArray) -> dict[str, NDArray]:
    names = [name for name in ("event_id", "file_id", *IDENTIFIERS) if name in columns.events]
    return {name: columns.events[name][event] for name in names}


@contextmanager
def write_predictions(
    path: Path, hits: int, sources: Sequence[Path], space: Space, **attributes: Sequence[str | int]
) -> Iterator[PredictionWriter]:
    """Create a file for `hits` rows. `file_id` will index `sources`."""
    with h5py.File(path, "w", locking=False) as file:
        file["files"] = np.array([bytes(source) for source in sources], dtype="S")
        file.attrs.update({name: list(values) for name, values in attributes.items()})
        file.attrs[_SPACE] = np.bytes_(space.model_dump_json().encode())
        file.attrs["format_version"] = FORMAT_VERSION
        yield PredictionWriter(file, hits)


class PredictionFile:
    """One file of predictions."""

    def __init__(self, path: PathLike) -> None:
        self.file = file = HDF5File(path)
        names = file.names()
        for name in PROBABILITY, PRONG:
            if name not in names:
                raise file.error(f"not a prediction file: it has no {name}")
        file.require_version(FORMAT_VERSION)
        if (classes := file.texts("classes")) is None:
            raise file.error(f"has no attribute classes to name the columns of {PROBABILITY}")
        self.classes, self._identifiers = classes, {"event_id", *IDENTIFIERS} & set(names)
        self.hits = file.common_length([PRONG, *sorted(self._identifiers)])
        if (shape := file.shape(PROBABILITY)) != (self.hits, len(self.classes)):
            raise file.error(
                f"has {self.hits} prongs and {len(self.classes)} classes, "
                f"but {PROBABILITY} has the shape {shape}"
            )
        job = np.ravel(file.attribute("job")).tolist()
        self.job: tuple[int, ...] = tuple(job) if len(job) == 2 else (0, 1)
        try:
            space = json.loads((file.texts(_SPACE) or ["{}"])[0])
        except ValueError:
            raise file.error(f"its attribute {_SPACE} is damaged") from None
        self.space = Space.read(space, file.path)
        self.events = file.shape(_EVENTS, "records")[0] if _EVENTS in names else None
        file.close()

    def read_events(self, row: int, event: NDArray, views: int) -> tuple[NDArray, ...]:
        """The vertex, the probabilities of `EVENT_CLASSES` and the energy, from `row` on."""
        records = self.file.read(_EVENTS, row, row + len(event), "records")
        classes = self.file.texts("event_classes") or ()
        shapes = {"vertex": (views, 2), PROBABILITY: (len(classes),), "energy": ()}
        fields: Any = records.dtype.fields or {}
        if any(n not in fields or fields[n][0].shape != shape for n, shape in shapes.items()):
            raise self.file.error(f"expected {_EVENTS} to have fields of the shapes {shapes}")
        if sorted(classes) != sorted(EVENT_CLASSES):
            raise self.file.error(f"expected the event_classes {', '.join(EVENT_CLASSES)}")
        if "event_id" in fields:
            other = records["event_id"] != event
            self._refuse(other, event, "belong to another event, so this is for other data")
        order = [classes.index(name) for name in EVENT_CLASSES]
        return records["vertex"], records[PROBABILITY][:, order], records["energy"]

    def read(self, row: int, identifiers: Mapping[str, NDArray]) -> tuple[NDArray, NDArray]:
        """Probabilities and prongs from `row` on, for hits that have these identifiers."""
        event = identifiers["event_id"]
        rows = row, row + len(event)
        for name in self._identifiers & identifiers.keys():
            other = self.file.integers(name, *rows).reshape(-1) != identifiers[name]
            self._refuse(other, event, "belong to another event, so this is for other data")
        probability = self.file.read(PROBABILITY, *rows).astype(np.float64)
        total = probability.sum(axis=1)
        invalid = ~np.isfinite(total) | (total <= 0) | (probability < 0).any(axis=1)
        self._refuse(invalid, event, "have NaN, infinite, negative or all-zero probabilities")
        return probability, np.maximum(self.file.integers(PRONG, *rows).reshape(-1), NONE)

    def _refuse(self, bad: NDArray, event: NDArray, cause: str) -> None:
        if bad.any():
            raise self.file.error(f"the rows for event {event[bad.argmax()]} {cause}")


class Predictions:
    """One file, or those of all the jobs of an array, read in step with their hits."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        self._parts = sorted(map(PredictionFile, paths), key=lambda part: part.job)
        first = self._parts[0]
        self.error, self.classes, jobs = first.file.error, first.classes, first.job[1]
        if [part.job for part in self._parts] != [(job, jobs) for job in range(jobs)]:
            found = ", ".join("{}/{}".format(*part.job) for part in self._parts)
            raise self.error(
                f"expected one prediction file, or one from each job of an array, "
                f"but got the jobs {found}"
            )
        for part in self._parts:
            if part.classes != self.classes:
                raise part.file.error(f"has other classes than {first.file.path}")
            if (part.events is None) != (first.events is None):
                raise part.file.error(f"is from another model than {first.file.path}")
        self.space = first.space
        self._event_ptr = pointers(np.array([part.events or 0 for part in self._parts]))
        self.events = None if first.events is None else int(self._event_ptr[-1])
        self._ptr = pointers(np.array([part.hits for part in self._parts]))
        self.hits = int(self._ptr[-1])

    def read(self, row: int, columns: HitColumns) -> tuple[NDArray, NDArray]:
        """Probabilities and prongs for the hits of `columns`, starting at `row`."""
        identifiers = _identifiers(columns, columns.event)
        found = [(np.empty((0, len(self.classes))), np.empty(0, np.int64))]
        for part, start, stop in zip(self._parts, self._ptr, self._ptr[1:], strict=False):
            own = slice(max(start - row, 0), max(stop - row, 0))
            if len(columns.event[own]):
                found.append(
                    part.read(max(row - start, 0), {k: v[own] for k, v in identifiers.items()})
                )
            else:
                part.file.close()
        probability, prong = map(np.concatenate, zip(*found, strict=True))
        return probability, prong

    def read_events(self, row: int, event: NDArray, views: int) -> tuple[NDArray, ...]:
        """`PredictionFile.read_events`, for one or more events with these numbers."""
        found = []
        for part, start, stop in zip(
            self._parts, self._event_ptr, self._event_ptr[1:], strict=False
        ):
            if len(own := event[max(start - row, 0) : max(stop - row, 0)]):
                found.append(part.read_events(max(row - start, 0), own, views))
        return tuple(map(np.concatenate, zip(*found, strict=True)))
