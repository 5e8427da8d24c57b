"""Turns what a user names into open files."""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.errors import InputError
from pyg_hep.io.arrays import column_names, open_arrays
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.reader import Reader
from pyg_hep.io.readers import on_grid, open_reader

__all__ = ["Source", "expand_paths", "open_files"]

Source = PathLike | Sequence[PathLike] | NDArray | Mapping[str, ArrayLike] | EventFiles
_USUAL_FEATURES = ("rms",)


def open_files(source: Source, **options: Any) -> EventFiles:
    """`open_dataset` for work that needs no torch, which takes seconds to import."""
    if isinstance(source, EventFiles):
        if options:
            raise ValueError("the data set is open already, so it takes no options")
        return source
    chosen = ReadOptions.read(options, "options")
    if column_names(source) is not None or _are_maps(source):
        return EventFiles([_ready(open_arrays(source, chosen), False)])
    paths = expand_paths(source)  # type: ignore[arg-type]
    return EventFiles([_ready(open_reader(path, chosen), len(paths) > 1) for path in paths])


def expand_paths(source: PathLike | Sequence[PathLike]) -> list[Path]:
    """The files that paths and patterns name. A pattern with no match is left as it is."""
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    paths = [path for pattern in patterns for path in _expand(Path(pattern).expanduser())]
    if not paths:
        raise InputError("expected at least one file")
    seen = set()
    for path in paths:
        status = path.stat() if path.is_file() else None
        identity = (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()
        if identity in seen:
            raise InputError(f"{path}: listed twice, so its events would count double")
        seen.add(identity)
    return paths


def _expand(pattern: Path) -> list[Path]:
    if pattern.exists():
        return [pattern]
    return [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))] or [pattern]


def _are_maps(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and _are_maps(source[0])
    return hasattr(source, "__array__") and np.asarray(source).dtype.kind in "biuf"


def _ready(reader: Reader, one_of_many: bool) -> Reader:
    """A process may hold only so many files, and HDF5 would keep the user from writing to one."""
    usual = [name for name in _USUAL_FEATURES if reader.has_feature(name)]
    if features := reader.options.features or usual:
        reader = reader.with_features(features, "--features")
    reader = on_grid(reader)
    _ = reader.optional
    if one_of_many or isinstance(reader.file, HDF5File):
        reader.file.close()
    return reader
