"""Prediction files: a row for each input hit, in the input's order, and a row for each prong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.hdf5 import HDF5File, extend
from pyg_hep.io.hits import HitColumns, pointers
from pyg_hep.io.outputs import PathLike
from pyg_hep.schema import IDENTIFIERS, NONE

__all__ = ["PredictionFile", "PredictionWriter", "Predictions", "write_predictions"]

FORMAT_VERSION = 1
PROBABILITY, PRONG = "class_probability", "prong"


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

    def append_prongs(self, columns: HitColumns, table: Mapping[str, NDArray]) -> None:
        """Add rows to the table of prongs. Its column `event` counts the events of `columns`."""
        fields = _identifiers(columns, table["event"])
        fields |= {name: rows for name, rows in table.items() if name != "event"}
        layout = [(name, rows.dtype, rows.shape[1:]) for name, rows in fields.items()]
        records = np.empty(len(table["event"]), layout)
        for name, rows in fields.items():
            records[name] = rows
        extend(self._file, "prongs", records)


def _identifiers(columns: HitColumns, event: NDArray) -> dict[str, NDArray]:
    names = [name for name in ("event_id", "file_id", *IDENTIFIERS) if name in columns.events]
    return {name: columns.events[name][event] for name in names}


@contextmanager
def write_predictions(
    path: Path, hits: int, sources: Sequence[Path], **attributes: Sequence[str | int]
) -> Iterator[PredictionWriter]:
    """Create a file for `hits` rows. `file_id` will index `sources`."""
    with h5py.File(path, "w", locking=False) as file:
        file["files"] = np.array([bytes(source) for source in sources], dtype="S")
        file.attrs.update({name: list(values) for name, values in attributes.items()})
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
        file.close()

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
