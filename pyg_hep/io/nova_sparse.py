"""NOvA's sparse pixel maps: four columns with a row a hit."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import PixelMap
from pyg_hep.io.hdf5 import HDF5File, HDF5Writer
from pyg_hep.io.hits import HitColumns
from pyg_hep.schema import MAX_EVENT_HITS, NOVA_CLASSES, NOVA_VIEWS

__all__ = ["NovaSparseFile", "NovaSparseWriter"]

_INDEX, _VALUE, _LABEL, _OBJECT = (f"cvnmap_{n}" for n in ("index", "value", "label", "object"))
_SHAPE = "cvnmap_shape"
_FORMAT_VERSION = 1
_DEFAULT_MAP = PixelMap(planes=100, cells=80)
_MAX_MAP_SIDE = 1 << 20  # positions stay exact in float32
_SCAN_ROWS = 1 << 19
# NOvA's codes: none, electron, muon, proton, neutron, pion, pi0, photon, mostly hadronic,
# mostly electromagnetic, mostly muon, unknown.
_CLASS_OF_CODE = np.array([0, 2, 1, 3, -1, 5, -1, 4, 3, 2, 1, -1])


class NovaSparseFile:
    """Opening finds where each event starts. Hits are read, and checked, on request."""

    format, marker = "NOvA sparse", _INDEX
    views = NOVA_VIEWS
    classes = NOVA_CLASSES

    def __init__(self, file: HDF5File) -> None:
        self.file, names = file, file.names()
        file.require_version(_FORMAT_VERSION)
        if _VALUE not in names:
            raise file.error(f"has {_INDEX}, but no {_VALUE}")
        self.optional = tuple(key for key, n in (("y", _LABEL), ("prong", _OBJECT)) if n in names)
        hits = self._count_hits([name for name in (_VALUE, _LABEL, _OBJECT) if name in names])
        self.geometry = self._read_map_size() if _SHAPE in names else _DEFAULT_MAP
        self.event_ids, self.ptr = self._find_events(hits)
        self.file.close()

    def read(self, first: int, last: int) -> HitColumns:
        """The events at positions `first` to `last - 1`."""
        rows = int(self.ptr[first]), int(self.ptr[last])
        planes, cells = self.geometry.planes, self.geometry.cells
        pixel = self.file.integers(_INDEX, *rows)[:, 1]
        outside = (pixel < 0) | (pixel >= len(self.views) * planes * cells)
        cause = f"the pixel {{}}, outside the {len(self.views)} x {planes} x {cells} map"
        self._refuse(outside, pixel, rows[0], cause)
        row = pixel // cells
        view = row // planes
        pos = np.empty((len(pixel), 2), np.float32)
        pos[:, 0], pos[:, 1] = row - view * planes, pixel - row * cells

        value = self.file.floats(_VALUE, *rows).reshape(-1)
        self._refuse(~np.isfinite(value), value, rows[0], f"a NaN or infinite {_VALUE} ({{}})")
        hits = {"view": view.astype(np.int8), "pos": pos, "x": value[:, None]}
        if "y" in self.optional:
            code = self.file.integers(_LABEL, *rows).reshape(-1)
            unknown = (code < 0) | (code >= len(_CLASS_OF_CODE))
            self._refuse(unknown, code, rows[0], f"the {_LABEL} {{}}, but NOvA's codes are 0 to 11")
            hits["y"] = _CLASS_OF_CODE[code]
        if "prong" in self.optional:
            number = self.file.integers(_OBJECT, *rows).reshape(-1)
            invalid = (number < 0) | (number >= 2**31)
            cause = f"the {_OBJECT} {{}}, but prongs count from 1, and 0 is none"
            self._refuse(invalid, number, rows[0], cause)
            hits["prong"] = number - 1
        events = {"event_id": self.event_ids[first:last]}
        return HitColumns(np.diff(self.ptr[first : last + 1]), events, hits)

    def _refuse(self, bad: NDArray, values: NDArray, first_row: int, cause: str) -> None:
        if bad.any():
            at = int(bad.argmax())
            event = self.event_ids[np.searchsorted(self.ptr, first_row + at, "right") - 1]
            raise self.file.error(f"event {event} has {cause.format(values[at])}")

    def _count_hits(self, columns: list[str]) -> int:
        shape = self.file.shape(_INDEX)
        if len(shape) != 2 or shape[1] != 2:
            raise self.file.error(
                f"expected two columns (event, pixel) in {_INDEX}, but its shape is {shape}"
            )
        for name in columns:
            if (length := self.file.column_length(name)) != shape[0]:
                raise self.file.error(
                    f"columns of unequal length: {_INDEX} has {shape[0]} rows, {name} has {length}"
                )
        return shape[0]

    def _read_map_size(self) -> PixelMap:
        stored = self.file.shape(_SHAPE)
        if not stored or not 2 <= math.prod(stored) <= 4:
            raise self.file.error(f"expected 2 to 4 numbers in {_SHAPE}, but its shape is {stored}")
        shape = self.file.integers(_SHAPE).reshape(-1).tolist()
        *leading, planes, cells = shape
        views_agree = not leading or leading[-1] == len(self.views)
        if not views_agree or not (0 < planes <= _MAX_MAP_SIDE and 0 < cells <= _MAX_MAP_SIDE):
            raise self.file.error(
                f"expected {_SHAPE} to end in (2, planes, cells), with sides of at most "
                f"{_MAX_MAP_SIDE:,}, but it is {tuple(shape)}"
            )
        return PixelMap(planes=planes, cells=cells)

    def _find_events(self, hits: int) -> tuple[NDArray, NDArray]:
        """Each event's number and first row, from a scan that holds only a block of rows."""
        ids, starts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        open_id, open_start = np.empty(0, np.int64), np.empty(0, np.int64)
        for row in range(0, hits, _SCAN_ROWS):
            event = self.file.integers(_INDEX, row, row + _SCAN_ROWS)[:, 0]
            begins = np.r_[row == 0 or event[0] != open_id[0], event[1:] != event[:-1]]
            ids.append(event[begins])
            starts.append(row + np.flatnonzero(begins))
            seen_id, seen_start = np.r_[open_id, ids[-1]], np.r_[open_start, starts[-1]]
            too_large = np.diff(seen_start, append=row + len(event)) > MAX_EVENT_HITS
            if too_large.any():
                raise self.file.error(
                    f"event {seen_id[too_large][0]} has more than {MAX_EVENT_HITS:,} hits, "
                    f"which is the limit"
                )
            open_id, open_start = seen_id[-1:], seen_start[-1:]
        event_ids = np.concatenate(ids)
        ordered = np.sort(event_ids)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            raise self.file.error(
                f"the hits of event {repeated[0]} are not in consecutive rows; sort the rows by "
                f"event, or renumber the events if files were joined"
            )
        return event_ids, np.concatenate([*starts, [hits]])


class NovaSparseWriter(HDF5Writer):
    """Appends events of 100 x 80 maps to a new file, numbering them from 0."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _FORMAT_VERSION)
        self._events = 0

    def append(self, events: list[NDArray]) -> None:
        """Add events, each as rows of (pixel, value, label code, prong from 1)."""
        number = np.repeat(self._events + np.arange(len(events)), [len(rows) for rows in events])
        pixel, *columns = np.concatenate(events).T
        self.extend(_INDEX, np.column_stack([number, pixel]).astype(np.uint32))
        for name, column in zip((_VALUE, _LABEL, _OBJECT), columns, strict=True):
            self.extend(name, column.astype(np.uint8))
        self._events += len(events)
