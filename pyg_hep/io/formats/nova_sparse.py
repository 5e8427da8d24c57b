"""Sparse pixel maps, as NOvA and DUNE save them: four datasets with one row per hit."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import PixelMap
from pyg_hep.io.event_runs import find_runs, row_blocks
from pyg_hep.io.formats.pixel_maps import MAX_MAP_SIDE, NOVA_SHAPE, MapShape
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.hdf5_writer import HDF5Writer
from pyg_hep.io.hits import HitColumns, unknown_event_truth
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import NOVA_CODES, Labels, view_names
from pyg_hep.io.numbers import as_integers
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.reader import Reader
from pyg_hep.schema import EVENT_TRUTH, IDENTIFIERS, NOVA_CLASSES, NOVA_VIEWS

__all__ = ["NovaSparseFile", "NovaSparseWriter", "default_map"]

_INDEX, _VALUE, _LABEL, _OBJECT = (f"cvnmap_{n}" for n in ("index", "value", "label", "object"))
_SHAPE = "cvnmap_shape"
_EVENT_TRUTH = "event_truth"
_FEATURES = "hit_features"
# Version 1 names neither its classes nor its views, and 2 has no features or event truth.
_FORMAT_VERSION = 3
_CODE_OF_CLASS = np.array([0, 2, 1, 3, 7, 5, 11])  # the last is for no class


def default_map(views: int) -> MapShape:
    """The maps of a file that states no shape: NOvA's, or DUNE's."""
    return NOVA_SHAPE if views == NOVA_SHAPE.views else MapShape(views, 350, 350)


class NovaSparseFile(Reader):
    """The index is (event, pixel), or (event, view, and two coordinates)."""

    format = "NOvA sparse"
    file: HDF5File

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It has `cvnmap_index`."""
        return _INDEX in file.names()

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        file.require_version(_FORMAT_VERSION)
        if (index := file.shape(_INDEX))[1:] not in ((2,), (4,)):
            raise file.error(
                f"expected two columns (event, pixel) or four (event, view, wire, tick) in "
                f"{_INDEX}, but its shape is {index}"
            )
        names = file.names()
        self._truth = [name for name in (_LABEL, _OBJECT) if name in names]
        hits = file.common_length([_VALUE, *self._truth], **{_INDEX: index[0]})
        self._map = self._map_shape(default_map(2 if index[1] == 2 else 3))
        self.geometry = self._map.geometry
        self.views = view_names(self._map.views, self, file.texts("views"))
        stored = file.texts("classes")
        self._labels = (Labels.numbered(stored) if stored else NOVA_CODES).chosen(self)
        self.classes = self._labels.classes
        self.stores_classes = stored is not None
        blocks = (file.read(_INDEX, *rows)[:, :1] for rows in row_blocks(hits))
        keys, ptr = find_runs(blocks, _INDEX, file)
        self.set_events(np.diff(ptr), keys[:, 0])
        self._identifiers = [name for name in file.texts("identifiers") or () if name in names]
        file.common_length(self._identifiers, events=len(keys))
        self.features = tuple(file.names(_FEATURES))
        file.common_length([f"{_FEATURES}/{name}" for name in self.features], hits=hits)
        self._has_event_truth = _EVENT_TRUTH in names
        for name, rows in unknown_event_truth(0, len(self.views)).items():
            expected = (len(keys), *rows.shape[1:])
            path = f"{_EVENT_TRUTH}/{name}"
            if self._has_event_truth and file.shape(path) != expected:
                raise file.error(f"expected the shape {expected} in {path}, got {file.shape(path)}")

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The hits in the file's order."""
        rows = (int(self.ptr[first]), int(self.ptr[last]))
        shape = self._map
        signed = self.file.read(_INDEX, *rows).T[1:].copy()
        if signed.dtype != np.uint32:  # the usual type needs no widening
            signed = as_integers(signed, _INDEX, self.file)
        index = signed.view(f"u{signed.itemsize}")
        outside = f"the pixel {{}}, outside the {shape} map"
        if len(index) == 1:  # seen as unsigned, a negative number is too large
            self.refuse(index[0] >= shape.size, first, outside, signed[0])
            hits = shape.hits_of_pixels(signed[0])
        else:
            for column, side in zip(index, shape, strict=True):
                self.refuse(column >= side, first, outside, signed.T)
            hits = shape.hits(*signed)
        hits["x"] = self.file.floats(_VALUE, *rows)
        if _LABEL in self._truth:
            code = self.file.integers(_LABEL, *rows).reshape(-1)
            hits["y"] = self._labels.of(code, self, first, _LABEL)
        if _OBJECT in self._truth:
            number = self.file.integers(_OBJECT, *rows).reshape(-1)
            cause = f"the {_OBJECT} {{}}, but prongs count from 1, and 0 is none"
            self.refuse(number < 0, first, cause, number)
            hits["prong"] = number - 1
        events = {name: self.file.integers(name, first, last).ravel() for name in self._identifiers}
        hits |= {name: self.file.floats(f"{_FEATURES}/{name}", *rows) for name in self.features}
        for name in EVENT_TRUTH if self._has_event_truth else ():
            read = self.file.integers if name == "event_class" else self.file.floats
            events[name] = read(f"{_EVENT_TRUTH}/{name}", first, last)
        return events, hits

    def _map_shape(self, default: MapShape) -> MapShape:
        if _SHAPE not in self.file.names():
            return default
        stored = self.file.shape(_SHAPE)
        if not stored or not 2 <= math.prod(stored) <= 4:
            raise self.file.error(f"expected 2 to 4 numbers in {_SHAPE}, but its shape is {stored}")
        numbers = self.file.integers(_SHAPE).reshape(-1).tolist()
        shape = MapShape(*[default.views, *numbers][-3:])
        flat = default == NOVA_SHAPE
        if flat and numbers[1:] == [default.size]:  # (events, pixels)
            return default
        # Otherwise a number of events or of pixels could pass for a side, or for the views.
        doubtful = flat and (shape.views not in (2, 3) or (len(numbers) == 2 and numbers[1] > 8000))
        if doubtful or not all(0 < side <= MAX_MAP_SIDE for side in shape):
            raise self.file.error(
                f"expected {_SHAPE} to end in the views and their two sides, each of 1 to "
                f"{MAX_MAP_SIDE:,}, but it is {tuple(numbers)}"
            )
        return shape


class NovaSparseWriter(HDF5Writer):
    """Appends events to a new file. NOvA's views and classes get NOvA's index and codes."""

    def __init__(
        self,
        path: Path,
        geometry: PixelMap = NOVA_SHAPE.geometry,
        views: Sequence[str] = NOVA_VIEWS,
        classes: Sequence[str] = NOVA_CLASSES,
    ) -> None:
        self._map = MapShape.of(len(views), geometry)
        self._coded = tuple(classes) == NOVA_CLASSES
        named = {} if self._coded or not classes else {"classes": list(classes)}
        super().__init__(path, _FORMAT_VERSION, views=list(views), **named)
        self._events = 0

    def append(self, events: list[NDArray], truth: Mapping[str, NDArray] = {}) -> None:
        """Add events, numbered from 0, each as rows of (pixel, value, label code, prong from 1)."""
        number = np.repeat(self._events + np.arange(len(events)), [len(rows) for rows in events])
        pixel, *columns = np.concatenate(events).T
        self.extend(_INDEX, np.column_stack([number, pixel]).astype(np.uint32))
        for name, column in zip((_VALUE, _LABEL, _OBJECT), columns, strict=True):
            self.extend(name, column.astype(np.uint8))
        self._events += len(events)
        self._extend_event_truth(truth)

    def _extend_event_truth(self, events: Mapping[str, NDArray]) -> None:
        for name in sorted(events.keys() & EVENT_TRUTH):
            self.extend(f"{_EVENT_TRUTH}/{name}", events[name])

    def write(self, columns: HitColumns) -> None:
        """Add events that have hits, all at whole positions within the map."""
        hits = columns.hits
        place = self._map.indices(columns.hits["view"], columns.hits["pos"])
        if self._map.views == NOVA_SHAPE.views:
            place = (np.ravel_multi_index(place, self._map),)
        self.extend(_INDEX, np.column_stack([columns.events["event_id"][columns.event], *place]))
        self.extend(_VALUE, hits["x"][:, 0])
        if "y" in hits:
            label = _CODE_OF_CLASS[hits["y"]] if self._coded else hits["y"]
            self.extend(_LABEL, label.astype(np.int8))
        if "prong" in hits:
            self.extend(_OBJECT, (hits["prong"] + 1).astype(np.uint32))
        for name in columns.features:
            self.extend(f"{_FEATURES}/{name}", hits[name])
        self._extend_event_truth(columns.events)
        self._events += len(columns.sizes)
        if self._map != NOVA_SHAPE:
            self.fill(_SHAPE, 4, 0, np.array([self._events, *self._map]))
        self.extend_identifiers({n: columns.events[n] for n in IDENTIFIERS if n in columns.events})
