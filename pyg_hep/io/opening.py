"""Turns what a user names into open files."""

import copy
import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.errors import InputError
from pyg_hep.io.arrays import column_names, open_arrays
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.numl import NumlFile
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.origin import in_job_order
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.reader import Reader
from pyg_hep.io.readers import on_grid, open_reader
from pyg_hep.schema import NOVA_CLASSES

__all__ = ["Source", "expand_paths", "open_files", "with_options", "with_trained_classes"]

Source = PathLike | Sequence[PathLike] | NDArray | Mapping[str, ArrayLike] | EventFiles
Files = TypeVar("Files", bound=EventFiles)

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
    readers = [_ready(open_reader(path, chosen), len(paths) > 1) for path in paths]
    if len(readers) > 1:
        readers = [readers[place] for place in in_job_order([own.file for own in readers])]
    return EventFiles(_with_shared_features(readers))


def with_options(files: Files, **options: Any) -> Files:
    """The same events, read with further options. Arrays in memory stay as they are."""
    if not options or not all(reader.file.is_on_disk for reader in files.readers):
        return files
    reopened = open_files(files.paths, **files.options.model_dump(exclude_none=True) | options)
    changed = copy.copy(files)
    for name in "readers", "options", "classes", "optional":
        setattr(changed, name, getattr(reopened, name))
    return changed


def with_trained_classes(files: Files, classes: Sequence[str], labels: Any) -> Files:
    """Events whose `y` indexes a model's classes, which the option `labels` made for training.

    The user's own option comes first, and so do classes that a converted file stores.
    """
    stored = files.classes == tuple(classes) != NOVA_CLASSES
    stored = stored and not isinstance(files.readers[0], NumlFile)
    if labels is None or files.options.classes is not None or stored or "y" not in files.optional:
        return files
    try:
        return with_options(files, classes=labels)
    except InputError:  # these files have other labels, whose names may still be the model's
        return files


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


def _with_shared_features(readers: list[Reader]) -> list[Reader]:
    """A usual feature is read only if all the files have it."""
    shared = set.intersection(*(set(reader.features) for reader in readers))
    for reader in readers:
        reader.features = tuple(name for name in reader.features if name in shared)
    return readers


def _ready(reader: Reader, one_of_many: bool) -> Reader:
    """A process may hold only so many files, and HDF5 would keep the user from writing to one."""
    usual = [name for name in _USUAL_FEATURES if reader.has_feature(name)]
    if features := usual if reader.options.features is None else reader.options.features:
        reader = reader.with_features(features, "--features")
    reader = on_grid(reader)
    _ = reader.optional
    if one_of_many or isinstance(reader.file, HDF5File):
        reader.file.close()
    return reader
