"""HDF5 reading that survives forks and pickling and names the file in errors."""

import errno
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.numbers import as_floats, as_integers

__all__ = ["HDF5File"]

_CHUNK_CACHE_BYTES = 8 << 20
# Gzip shrinks even zeros only a thousand times.
_SMALL_BYTES = 1 << 26
_MOST_COMPRESSION = 20_000
# What h5py raises for damage, depending on where the library meets it.
_DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError)
_KINDS = {
    "numbers": lambda dtype: dtype.kind in "biuf",
    "text": h5py.check_string_dtype,
    "records": lambda dtype: dtype.names is not None,
}


class HDF5File(InputFile):
    """Opens `path` on first use, once in each process."""

    def names(self, group: str = "/") -> list[str]:
        """The entries of a group. An absent group has none."""
        return self.hold(("names", group), partial(self._list, group))

    def _list(self, group: str) -> list[str]:
        root = self._root()
        try:
            found = root.get(group)
            return [str(name) for name in found] if isinstance(found, h5py.Group) else []
        except _DAMAGE as error:
            raise self.error(f"the file is damaged ({error})") from None

    def texts(self, name: str) -> tuple[str, ...] | None:
        """A file attribute that lists names, or None."""
        if (stored := self.attribute(name)) is None:
            return None
        return tuple(
            text.decode(errors="backslashreplace") if isinstance(text, bytes) else str(text)
            for text in np.ravel(stored)
        )

    def attribute(self, name: str) -> Any:
        """A file attribute, or None."""
        root = self._root()
        try:
            return root.attrs.get(name)
        except _DAMAGE as error:
            raise self.error(f"the attribute {name} is damaged ({error})") from None

    def require_version(self, newest: int) -> None:
        """Refuse a file from a later release. Other tools' files have no version."""
        version = self.attribute("format_version")
        if version is not None and not (np.ndim(version) == 0 and version in range(newest + 1)):
            raise self.error(
                f"has format version {version}, but this release reads version {newest}; "
                f"upgrade pyg_hep"
            )

    def shape(self, name: str, kind: str = "numbers") -> tuple[int, ...]:
        """The shape of a dataset."""
        return tuple(self._dataset(name, kind).shape)

    def column_length(self, name: str) -> int:
        """The length of a dataset of shape (rows,) or (rows, 1)."""
        shape = self.shape(name)
        if not shape or shape[1:] not in ((), (1,)):
            raise self.error(f"expected one number a hit in {name}, but its shape is {shape}")
        return shape[0]

    def common_length(self, columns: Iterable[str], **others: int) -> int:
        """The length that `column_length` gives all of `columns`, and that `others` have too."""
        lengths = others | {name: self.column_length(name) for name in columns}
        first, rows = next(iter(lengths.items()))
        for name, length in lengths.items():
            if length != rows:
                raise self.error(
                    f"columns of unequal length: {first} has {rows} rows, {name} has {length}"
                )
        return rows

    def table_length(self, name: str, columns: int) -> int:
        """The length of a dataset of shape (rows, columns)."""
        if (shape := self.shape(name))[1:] != (columns,):
            raise self.error(f"expected {columns} columns in {name}, but its shape is {shape}")
        return shape[0]

    def read(
        self, name: str, start: int = 0, stop: int | None = None, kind: str = "numbers"
    ) -> NDArray:
        """Rows of a dataset of numbers, text or records, as stored."""
        dataset = self._dataset(name, kind)
        try:
            return dataset[start:stop]
        except _DAMAGE as error:
            raise self.error(f"{name} cannot be read, so it may be damaged ({error})") from None

    def floats(self, name: str, start: int = 0, stop: int | None = None) -> NDArray:
        """Rows of a dataset as float32."""
        return as_floats(self.read(name, start, stop))

    def integers(self, name: str, start: int = 0, stop: int | None = None) -> NDArray:
        """Rows of a dataset as int64."""
        return as_integers(self.read(name, start, stop), name, self)

    def words(self, name: str, start: int = 0, stop: int | None = None) -> NDArray:
        """Rows of a dataset of text, as bytes."""
        return self.read(name, start, stop, "text").astype("S")

    def _dataset(self, name: str, kind: str = "numbers") -> h5py.Dataset:
        # HDF5 drops a dataset's chunk cache when it is closed, so each is kept open.
        return self.hold(("dataset", name, kind), partial(self._open_dataset, name, kind))

    def _open_dataset(self, name: str, kind: str) -> h5py.Dataset:
        root = self._root()
        try:
            dataset: Any = root[name] if name in root else None  # `get` would hide damage
            suits = isinstance(dataset, h5py.Dataset) and _KINDS[kind](dataset.dtype)
            hollow = suits and dataset.shape is not None and _is_hollow(dataset)
        except _DAMAGE as error:
            raise self.error(f"{name} is damaged ({error})") from None
        if dataset is None:
            raise self.error(f"has no {name}")
        if not suits or dataset.shape is None:
            raise self.error(f"{name} is not an array of {kind}")
        if hollow:
            raise self.error(f"{name} claims the shape {dataset.shape}, far more than it stores")
        return dataset

    def _root(self) -> h5py.File:
        return self.hold("root", self._open)

    def _open(self) -> h5py.File:
        open_file = partial(h5py.File, self.absolute, rdcc_nbytes=_CHUNK_CACHE_BYTES)
        try:
            # Default locking comes first: HDF5 lets the caller open the same file only if the
            # flags agree. Read-only and network file systems may have no locks at all.
            try:
                return open_file()
            except OSError as error:
                if error.errno == errno.EAGAIN or "already open for write" in str(error):
                    cause = "another program is still writing it; wait until it has closed the file"
                    raise self.error(cause) from None
                if "lock" not in str(error):
                    raise
                return open_file(locking=False)
        except InputError:
            raise
        except _DAMAGE as error:
            if isinstance(error, PermissionError):
                raise self.error("permission denied") from None
            if not h5py.is_hdf5(self.absolute):
                raise self.error("not an HDF5 file") from None
            raise self.error(f"the file is truncated or damaged ({error})") from None


def _is_hollow(dataset: h5py.Dataset) -> bool:
    """Chunks that were never written read as zeros, so a tiny file can claim any shape."""
    claimed = math.prod(dataset.shape) * dataset.dtype.itemsize
    if claimed <= _SMALL_BYTES or dataset.is_virtual:
        return False
    return claimed > _MOST_COMPRESSION * dataset.id.get_storage_size()
