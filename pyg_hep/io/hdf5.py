"""HDF5 reading that survives forks and pickling and names the file in errors, and appending."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError

__all__ = ["HDF5File", "HDF5Writer", "extend"]

_GZIP_LEVEL = 1
_CHUNK_CACHE_BYTES, _CHUNK_NUMBERS = 8 << 20, 1 << 15
# What h5py raises for damage, depending on where the library meets it.
_DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError)


class HDF5File:
    """Opens `path` on first use, once in each process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._absolute = Path(path), Path(path).expanduser().absolute()
        self._file: h5py.File | None = None
        self._datasets: dict[str, h5py.Dataset] = {}
        self._process = os.getpid()
        self._identity: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_file": None, "_datasets": {}}

    def error(self, cause: str) -> InputError:
        """An error to raise about this file."""
        return InputError(f"{self.path}: {cause}")

    def close(self) -> None:
        """Release the file until it is next read."""
        self._file, self._datasets = None, {}

    def names(self) -> list[str]:
        """The top-level entries."""
        root = self._root()
        try:
            return [str(name) for name in root]
        except _DAMAGE as error:
            raise self.error(f"the file is damaged ({error})") from None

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

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a numeric dataset."""
        return tuple(self._dataset(name).shape)

    def column_length(self, name: str) -> int:
        """The length of a dataset of shape (rows,) or (rows, 1)."""
        shape = self.shape(name)
        if not shape or shape[1:] not in ((), (1,)):
            raise self.error(f"expected one number a hit in {name}, but its shape is {shape}")
        return shape[0]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> NDArray:
        """Rows of a dataset, as stored."""
        dataset = self._dataset(name)
        try:
            return dataset[start:stop]
        except _DAMAGE as error:
            raise self.error(f"{name} cannot be read, so it may be damaged ({error})") from None

    def floats(self, name: str, start: int = 0, stop: int | None = None) -> NDArray:
        """Rows of a dataset as float32. A number too large for that becomes infinite."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.read(name, start, stop).astype(np.float32, copy=False)

    def integers(self, name: str, start: int = 0, stop: int | None = None) -> NDArray:
        """Rows of a dataset as int64, refusing any number that would change."""
        stored = self.read(name, start, stop)
        if stored.dtype.kind == "f":
            if not np.isfinite(stored).all():
                raise self.error(f"{name} has a NaN or an infinite number")
            if (stored != stored.round()).any():
                raise self.error(f"{name} has numbers that are not whole")
            if (np.abs(stored) >= 2.0 ** (np.finfo(stored.dtype).nmant + 1)).any():
                raise self.error(f"{name} has numbers too large to be exact as {stored.dtype.name}")
        elif stored.dtype.name == "uint64" and (stored > np.iinfo(np.int64).max).any():
            raise self.error(f"{name} has numbers too large for a signed 64-bit integer")
        return stored.astype(np.int64)

    def _dataset(self, name: str) -> h5py.Dataset:
        root = self._root()
        # HDF5 drops a dataset's chunk cache when it is closed, so each is kept open.
        if name not in self._datasets:
            try:
                dataset = root[name]
                numeric = isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "biuf"
            except _DAMAGE as error:
                raise self.error(f"{name} is damaged ({error})") from None
            if not numeric or dataset.shape is None:
                raise self.error(f"{name} is not an array of numbers")
            self._datasets[name] = dataset
        return self._datasets[name]

    def _root(self) -> h5py.File:
        if self._process != os.getpid():
            self._process = os.getpid()
            self.close()
        if self._file is None:
            self._file = self._open()
        return self._file

    def _open(self) -> h5py.File:
        if not self._absolute.is_file():
            raise self.error("is a folder" if self._absolute.is_dir() else "no such file")
        status = self._absolute.stat()
        self._identity = self._identity or (status.st_ino, status.st_size)
        if self._identity != (status.st_ino, status.st_size):
            raise self.error("has changed since it was opened; open it again")
        open_file = partial(h5py.File, self._absolute, rdcc_nbytes=_CHUNK_CACHE_BYTES)
        try:
            # Default locking comes first: HDF5 lets the caller open the same file only if the
            # flags agree. Read-only and network file systems may have no locks at all.
            try:
                return open_file()
            except OSError as error:
                if "lock" not in str(error):
                    raise
                return open_file(locking=False)
        except _DAMAGE as error:
            if isinstance(error, PermissionError):
                raise self.error("permission denied") from None
            if not h5py.is_hdf5(self._absolute):
                raise self.error("not an HDF5 file") from None
            raise self.error(f"the file is truncated or damaged ({error})") from None


class HDF5Writer:
    """A new file of compressed datasets that grow as rows are added."""

    def __init__(self, path: Path, format_version: int, **attributes: Any) -> None:
        self._file = h5py.File(path, "w", locking=False)
        self._file.attrs.update(format_version=format_version, **attributes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def extend(self, name: str, rows: NDArray) -> None:
        """Add rows to a dataset."""
        extend(self._file, name, rows)


def extend(group: h5py.Group, name: str, rows: NDArray) -> None:
    """Add rows to a compressed dataset. If they are wider than earlier ones, those get zeros."""
    shape = rows.shape[1:]
    if name not in group:
        chunks = (
            max(_CHUNK_NUMBERS // (int(np.prod(shape)) * max(rows.itemsize // 8, 1)), 1),
            *shape,
        )
        growing = {"chunks": chunks, "maxshape": (None,) * rows.ndim}
        group.create_dataset(name, (0, *shape), rows.dtype, compression=_GZIP_LEVEL, **growing)
    dataset = group[name]
    start = len(dataset)
    dataset.resize((start + len(rows), *map(max, dataset.shape[1:], shape)))
    dataset[(slice(start, None), *map(slice, shape))] = rows
