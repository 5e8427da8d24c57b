"""Prediction files: a row for each input hit, in the input's order, and a row for each prong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.hdf5 import HDF5File, extend
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.outputs import PathLike
from pyg_hep.schema import NONE

__all__ = ["PredictionFile", "PredictionWriter", "write_predictions"]

FORMAT_VERSION = 1
PROBABILITY, PRONG = "class_probability", "prong"
_IDENTIFIERS = ("event_id", "file_id")


class PredictionWriter:
    """Fills a file batch by batch. `write_predictions` makes one."""

    def __init__(
        self, file: h5py.File, hits: int, classes: Sequence[str], views: Sequence[str]
    ) -> None:
        self._row, self._file = 0, file
        file.attrs.update(format_version=FORMAT_VERSION, classes=list(classes), views=list(views))
        self._datasets = [
            file.create_dataset(PROBABILITY, (hits, len(classes)), np.float32),
            *(file.create_dataset(name, (hits,), np.int64) for name in (PRONG, *_IDENTIFIERS)),
        ]

    def append(self, columns: HitColumns, probability: NDArray, prong: NDArray) -> None:
        """Add the results for the hits of `columns`."""
        identifiers = (columns.events[name][columns.event] for name in _IDENTIFIERS)
        for dataset, rows in zip(self._datasets, (probability, prong, *identifiers), strict=True):
            dataset[self._row : self._row + len(prong)] = rows
        self._row += len(prong)

    def append_prongs(self, columns: HitColumns, table: Mapping[str, NDArray]) -> None:
        """Add rows to the table of prongs. Its column `event` counts the events of `columns`."""
        identifiers = {name: columns.events[name][table["event"]] for name in _IDENTIFIERS}
        fields = identifiers | {name: rows for name, rows in table.items() if name != "event"}
        layout = [(name, rows.dtype, rows.shape[1:]) for name, rows in fields.items()]
        records = np.empty(len(table["event"]), layout)
        for name, rows in fields.items():
            records[name] = rows
        extend(self._file, "prongs", records)


@contextmanager
def write_predictions(
    path: Path, hits: int, classes: Sequence[str], views: Sequence[str], sources: Sequence[Path]
) -> Iterator[PredictionWriter]:
    """Create a file for `hits` rows. `file_id` will index `sources`."""
    with h5py.File(path, "w", locking=False) as file:
        file["files"] = np.array([bytes(source) for source in sources], dtype="S")
        yield PredictionWriter(file, hits, classes, views)


class PredictionFile:
    """Reads predictions in step with the hits that they were made for."""

    format = "predictions"

    def __init__(self, path: PathLike) -> None:
        self.file = file = HDF5File(path)
        self._names = file.names()
        for name in PROBABILITY, PRONG:
            if name not in self._names:
                raise file.error(f"not a prediction file: it has no {name}")
        file.require_version(FORMAT_VERSION)
        if (classes := file.attribute("classes")) is None:
            raise file.error(f"has no attribute classes to name the columns of {PROBABILITY}")
        self.classes = tuple(
            name.decode(errors="replace") if isinstance(name, bytes) else str(name)
            for name in np.ravel(classes)
        )
        self.hits = file.column_length(PRONG)
        if (shape := file.shape(PROBABILITY)) != (self.hits, len(self.classes)):
            raise file.error(
                f"has {self.hits} prongs and {len(self.classes)} classes, "
                f"but {PROBABILITY} has the shape {shape}"
            )
        if "event_id" in self._names and file.column_length("event_id") != self.hits:
            raise file.error(f"columns of unequal length: event_id and {PRONG}")

    def read(
        self, row: int, columns: HitColumns, classes: Sequence[str]
    ) -> tuple[NDArray, NDArray]:
        """Probabilities of `classes`, and prongs, for the hits of `columns`, starting at `row`."""
        if sorted(classes) != sorted(self.classes):
            raise self.file.error(
                f"has the classes {', '.join(self.classes)}, but the truth has {', '.join(classes)}"
            )
        rows, event = (row, row + len(columns.event)), columns.events["event_id"][columns.event]
        if "event_id" in self._names:
            other = self.file.integers("event_id", *rows).reshape(-1) != event
            self._refuse(other, event, "belong to another event, so this is for other data")
        probability = self.file.read(PROBABILITY, *rows).astype(np.float64)
        total = probability.sum(axis=1)
        invalid = ~np.isfinite(total) | (total <= 0) | (probability < 0).any(axis=1)
        self._refuse(invalid, event, "have NaN, infinite, negative or all-zero probabilities")
        prong = np.maximum(self.file.integers(PRONG, *rows).reshape(-1), NONE)
        return probability[:, [self.classes.index(name) for name in classes]], prong

    def _refuse(self, bad: NDArray, event: NDArray, cause: str) -> None:
        if bad.any():
            raise self.file.error(f"the rows for event {event[bad.argmax()]} {cause}")
