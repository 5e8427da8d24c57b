"""Prediction files: a row for each hit, in the input's order, and tables of prongs and events."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from pyg_hep.geometry import Detector
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hdf5_writer import HDF5Writer
from pyg_hep.io.hits import HitColumns, pointers
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.origin import Origin, in_job_order
from pyg_hep.io.outputs import PathLike
from pyg_hep.schema import EVENT_CLASSES, IDENTIFIERS, NONE
from pyg_hep.settings import Settings

__all__ = ["HeadRecord", "PredictionFile", "PredictionWriter", "Predictions", "Space"]

FORMAT_VERSION = 2  # version 1 has no events, and fewer fields for a prong
PROBABILITY = "class_probability"
PRONG = "prong"
_EVENTS = "events"
_PLACE = "place_hash"
_SPACE = "space"
_READING = "reading"
_CENTRE = "event_centre"
_HEADS = "heads"
_OTHER_EVENT = "belong to another event, so this is for other data"
_OTHER_HITS = "are for other hits, or hits in another order; predict on the file that is scored"


class Space(Settings):
    """What the model knew of the units of `pos`."""

    pixel: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    detector: Detector | None = None


class HeadRecord(Settings):
    """What the rows of an extra head describe, and the truth that it learned."""

    per: Literal["event", "hit"]
    truth: str


class _HeadRecords(Settings):
    heads: dict[str, HeadRecord]


class PredictionWriter(HDF5Writer):
    """Fills a file of `hits` rows batch by batch.

    Args:
        path: The new file.
        hits: How many there will be.
        sources: The files that `file_id` indexes.
        space: The model's.
        reading: The options under which the truth has the model's classes and units.
        **names: Lists of names, such as the classes.
    """

    def __init__(
        self,
        path: Path,
        hits: int,
        sources: Sequence[Path],
        space: Space,
        reading: ReadOptions,
        **names: Sequence[str],
    ) -> None:
        settings = {_SPACE: space, _READING: reading}
        texts = {name: own.model_dump_json(exclude_defaults=True) for name, own in settings.items()}
        super().__init__(path, FORMAT_VERSION, **texts)
        self._file.attrs.update({name: list(own) for name, own in names.items()})  # read as str
        self._row = 0
        self._hits = hits
        self.fill("files", len(sources), 0, np.array(list(map(bytes, sources)), dtype="S"))

    def append(self, columns: HitColumns, probability: NDArray, prong: NDArray) -> None:
        """Add the results for the hits of `columns`."""
        results = {PROBABILITY: probability.astype(np.float32, copy=False), PRONG: prong}
        for name, rows in (results | _hit_marks(columns)).items():
            self.fill(name, self._hits, self._row, rows)
        self._row += len(prong)

    def append_table(self, title: str, columns: HitColumns, table: Mapping[str, NDArray]) -> None:
        """Add rows to `prongs` or `events`. The column `event` counts the events of `columns`."""
        fields = _identifiers(columns, table["event"])
        fields |= {name: rows for name, rows in table.items() if name != "event"}
        layout = [(name, rows.dtype, rows.shape[1:]) for name, rows in fields.items()]
        records = np.empty(len(table["event"]), layout)
        for name, rows in fields.items():
            records[name] = rows
        self.extend(title, records)

    def describe_heads(self, heads: Mapping[str, HeadRecord]) -> None:
        """Record what `evaluate` needs to score the extra heads."""
        if heads:
            self.set_attributes(heads=json.dumps({name: dict(own) for name, own in heads.items()}))

    def append_heads(self, results: Mapping[str, NDArray]) -> None:
        """Add rows to the dataset `head_NAME` of each extra head."""
        for name, rows in results.items():
            self.extend(f"head_{name}", rows)

    def append_centres(self, seen: HitColumns) -> None:
        """Record where the model saw each event, which a data set's transform may have moved."""
        self.extend(_CENTRE, seen.centres().astype(np.float32))


def _identifiers(columns: HitColumns, event: NDArray) -> dict[str, NDArray]:
    names = [name for name in ("event_id", "file_id", *IDENTIFIERS) if name in columns.events]
    return {name: columns.events[name][event] for name in names}


def _hit_marks(columns: HitColumns) -> dict[str, NDArray]:
    """Each hit's identifiers, and a hash of its place, which shows if the hits are reordered."""
    along, across = (columns.hits["pos"] + np.float32(0)).view(np.uint32).T  # 0, and never -0
    key = columns.hits["view"].astype(np.uint32)
    for word in along, across:
        key = (key ^ word) * np.uint32(2654435761)
        key ^= key >> 15
    return _identifiers(columns, columns.event) | {_PLACE: key.astype(np.uint16)}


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
        self.classes = classes
        self._identifiers = {"event_id", _PLACE, *IDENTIFIERS} & set(names)
        self.hits = file.common_length([PRONG, *sorted(self._identifiers)])
        if (shape := file.shape(PROBABILITY)) != (self.hits, len(self.classes)):
            raise file.error(
                f"has {self.hits} prongs and {len(self.classes)} classes, "
                f"but {PROBABILITY} has the shape {shape}"
            )
        self.space = Space.read(self._json(_SPACE), file.path)
        self.reading = ReadOptions.read(self._json(_READING), file.path)
        self.heads = _HeadRecords.read({"heads": self._json(_HEADS)}, file.path).heads
        self.events = file.shape(_EVENTS, "records")[0] if _EVENTS in names else None
        file.close()

    def read_events(self, row: int, event: NDArray, views: int) -> tuple[NDArray, ...]:
        """The vertex, class probabilities, energy and centre of the events from `row` on."""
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
            self._refuse(other, event, _OTHER_EVENT)
        order = [classes.index(name) for name in EVENT_CLASSES]
        centre = np.full((len(event), 2), np.nan)
        if _CENTRE in self.file.names():
            centre = self.file.read(_CENTRE, row, row + len(event))
        return records["vertex"], records[PROBABILITY][:, order], records["energy"], centre

    def read(self, row: int, identifiers: Mapping[str, NDArray]) -> tuple[NDArray, NDArray]:
        """Probabilities and prongs from `row` on, for hits that have these identifiers."""
        event = identifiers["event_id"]
        rows = row, row + len(event)
        for name in (name for name in identifiers if name in self._identifiers):
            other = self.file.integers(name, *rows).reshape(-1) != identifiers[name]
            self._refuse(other, event, _OTHER_HITS if name == _PLACE else _OTHER_EVENT)
        probability = self.file.read(PROBABILITY, *rows).astype(np.float64)
        total = probability.sum(axis=1)
        invalid = ~np.isfinite(total) | (total <= 0) | (probability < 0).any(axis=1)
        self._refuse(invalid, event, "have NaN, infinite, negative or all-zero probabilities")
        return probability, np.maximum(self.file.integers(PRONG, *rows).reshape(-1), NONE)

    def _json(self, name: str) -> Any:
        try:
            return json.loads((self.file.texts(name) or ["{}"])[0])
        except ValueError:
            raise self.file.error(f"its attribute {name} is damaged") from None

    def _refuse(self, bad: NDArray, event: NDArray, cause: str) -> None:
        if bad.any():
            raise self.file.error(f"the rows for event {event[bad.argmax()]} {cause}")


class Predictions:
    """One file, or those of all the jobs of an array, read in step with their hits."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        parts = [PredictionFile(path) for path in paths]
        order = in_job_order([part.file for part in parts], one_result=True)
        self._parts = [parts[place] for place in order]
        first = self._parts[0]
        origin = Origin.of(self._parts[0].file)
        self.error = first.file.error
        self.classes = first.classes
        self.reading = first.reading
        if len(parts) != origin.job[1]:
            raise self.error(
                f"expected one prediction file, or one from each job of an array, "
                f"but got {len(parts)} files"
            )
        for part in self._parts:
            if part.classes != self.classes:
                raise part.file.error(f"has other classes than {first.file.path}")
            if (part.events is None) != (first.events is None):
                raise part.file.error(f"is from another model than {first.file.path}")
        self.space = first.space
        self.heads = first.heads
        self._event_ptr = pointers(np.array([part.events or 0 for part in self._parts]))
        self.events = None if first.events is None else int(self._event_ptr[-1])
        self._ptr = pointers(np.array([part.hits for part in self._parts]))
        self.hits = int(self._ptr[-1])

    def read(self, row: int, columns: HitColumns) -> tuple[NDArray, NDArray]:
        """Probabilities and prongs for the hits of `columns`, starting at `row`."""
        identifiers = _hit_marks(columns)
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

    def read_head(self, name: str, row: int, count: int) -> NDArray:
        """That many rows of an extra head's results, from `row` on. There is at least one."""
        dataset = f"head_{name}"
        found = []
        for part in self._parts:
            length = part.file.shape(dataset)[0] if dataset in part.file.names() else 0
            if max(row, 0) < min(row + count, length):
                found.append(part.file.read(dataset, max(row, 0), min(row + count, length)))
            else:
                part.file.close()
            row -= length
        if sum(map(len, found)) != count:
            raise self.error(f"has too few rows in {dataset}")
        return np.concatenate(found)
