"""New HDF5 files that grow as rows are added, and that fail cleanly when the disk is full."""

import io
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.errors import InputError
from pyg_hep.schema import MAX_EVENT_HITS

__all__ = ["HDF5Writer"]

_GZIP_LEVEL = 1
_ATTRIBUTE_BYTES = 60_000
_CHUNK_NUMBERS = 1 << 15


class _Sink(io.FileIO):
    """Keeps a failed write from HDF5, which could crash on it, so that the caller can raise it."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left and self.failure is None:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


class HDF5Writer:
    """A new file of compressed datasets that grow as rows are added."""

    def __init__(self, path: Path, format_version: int, **attributes: Any) -> None:
        self._sink = _Sink(path, "w+")
        self._file = h5py.File(self._sink, "w")
        self.set_attributes(format_version=format_version, **attributes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._sink:
            self._file.close()
        self._raise_failure()

    def extend(self, name: str, rows: NDArray) -> None:
        """Add rows to a compressed dataset. If they are wider, the earlier ones get zeros."""
        shape = rows.shape[1:]
        if name not in self._file:
            numbers = int(np.prod(shape)) * max(rows.itemsize // 8, 1)
            chunks = (max(_CHUNK_NUMBERS // numbers, 1), *shape)
            growing = {
                "chunks": chunks,
                "maxshape": (None,) * rows.ndim,
                "compression": _GZIP_LEVEL,
            }
            self._file.create_dataset(name, (0, *shape), rows.dtype, **growing)
        dataset = self._file[name]
        start = len(dataset)
        dataset.resize((start + len(rows), *map(max, dataset.shape[1:], shape, strict=True)))
        dataset[(slice(start, None), *map(slice, shape))] = rows
        del dataset  # which writes the chunks that HDF5 still holds
        self._raise_failure()

    def fill(self, name: str, length: int, start: int, rows: NDArray) -> None:
        """Set some rows of a plain dataset, which has `length` of them in all."""
        dataset = self._file.require_dataset(name, (length, *rows.shape[1:]), rows.dtype)
        dataset[start : start + len(rows)] = rows
        self._raise_failure()

    @staticmethod
    def require_readable(sizes: ArrayLike) -> None:
        """Refuse events with more hits than a reader would take."""
        if (most := np.asarray(sizes).max(initial=0)) > MAX_EVENT_HITS:
            raise InputError(
                f"an event has {most:,} hits, but a file's limit is {MAX_EVENT_HITS:,}; "
                f"choose a lower energy, larger cells or a higher threshold"
            )

    def set_attributes(self, **attributes: Any) -> None:
        """Text gets a fixed length, since HDF5 can hang on a damaged heap of other strings."""
        for name, value in attributes.items():
            stored = np.asarray(value)
            if (
                stored.dtype.kind == "U"
                and (text := np.char.encode(stored)).nbytes < _ATTRIBUTE_BYTES
            ):
                value = text
            self._file.attrs[name] = value

    def extend_identifiers(self, columns: dict[str, NDArray]) -> None:
        """Add to datasets with one row per event, which the attribute `identifiers` lists."""
        if columns and "identifiers" not in self._file.attrs:
            self.set_attributes(identifiers=list(columns))
        for name, rows in columns.items():
            self.extend(name, rows)

    def _raise_failure(self) -> None:
        if self._sink.failure is not None:
            raise self._sink.failure
