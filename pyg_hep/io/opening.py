"""Turns what a user names into open files."""

import copy
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyg_hep.errors import InputError
from pyg_hep.geometry import Cylinder, Geometry
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.formats.arrays import column_names, open_arrays
from pyg_hep.io.formats.calo_challenge import NeedsBinning
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.origin import in_job_order
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.reader import Reader
from pyg_hep.io.readers import on_grid, open_reader

__all__ = [
    "Source",
    "Unopened",
    "expand_paths",
    "open_files",
    "open_with_known_binning",
    "read_as_trained",
]


@dataclass(frozen=True)
class Unopened:
    """Files and the user's options, for a call that may know more about them, from a model."""

    paths: PathLike | Sequence[PathLike]
    options: Mapping[str, Any]


Source = PathLike | Sequence[PathLike] | NDArray | Mapping[str, ArrayLike] | EventFiles | Unopened

_USUAL_FEATURES = ("rms",)


def open_files(source: Source, **options: Any) -> EventFiles:
    """`open_dataset` for work that needs no torch, which takes seconds to import."""
    if isinstance(source, Unopened):
        return open_files(source.paths, **{**options, **source.options})
    if isinstance(source, EventFiles):
        if options:
            raise ValueError("the data set is open already, so it takes no options")
        return source
    chosen = ReadOptions.read(options, "options")
    if column_names(source) is not None or _are_maps(source):
        readers = [open_arrays(source, chosen)]
    else:
        readers = _open_paths(expand_paths(source), chosen)  # type: ignore[arg-type]
    features = chosen.features
    if features is None:
        features = tuple(n for n in _USUAL_FEATURES if all(own.has_feature(n) for own in readers))
    return EventFiles([_ready(reader, features, len(readers) > 1) for reader in readers])


def open_with_known_binning(
    source: Source, known: Iterable[Geometry], **options: Any
) -> EventFiles:
    """`open_files`. A file that needs a binning gets the first of `known` with as many voxels.

    `known` is not looked at otherwise, so it may be a generator that does real work.
    """
    try:
        return open_files(source, **options)
    except NeedsBinning as error:
        for geometry in known:
            if isinstance(geometry, Cylinder) and geometry.voxel_count == error.voxels:
                return open_files(source, **options | {"binning": geometry})
        raise


def read_as_trained[Files: EventFiles](
    files: Files, classes: Sequence[str], labels: Any, units: Mapping[str, Any] = {}
) -> Files:
    """The same events with a model's `classes`, which the option `labels` made, and its `units`.

    The user's own options come first, and so do classes that a converted file stores.
    """
    options = {name: own for name, own in units.items() if name not in files.options.of_units()}
    is_converted = files.readers[0].stores_classes and files.classes == tuple(classes)
    if labels and files.options.classes is None and "y" in files.optional and not is_converted:
        # The files may have other labels, whose names are still the model's.
        with suppress(InputError):
            return _with_options(files, options | {"classes": labels})
    return _with_options(files, options)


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


def _with_options[Files: EventFiles](files: Files, options: Mapping[str, Any]) -> Files:
    """Arrays in memory stay as they are."""
    if not options or not all(reader.file.is_on_disk for reader in files.readers):
        return files
    reopened = open_files(files.paths, **{**files.options.model_dump(exclude_none=True), **options})
    changed = copy.copy(files)
    for name in "readers", "options", "classes", "optional":
        setattr(changed, name, getattr(reopened, name))
    return changed


def _open_paths(paths: Sequence[Path], options: ReadOptions) -> list[Reader]:
    """In the order of their jobs. A process may hold only so many files, so several are closed."""
    if len(paths) == 1:
        return [open_reader(paths[0], options)]
    readers = []
    for path in paths:
        readers.append(open_reader(path, options))
        readers[-1].file.close()
    return [readers[place] for place in in_job_order([reader.file for reader in readers])]


def _ready(reader: Reader, features: Sequence[str], one_of_many: bool) -> Reader:
    if features:
        reader = reader.with_features(features, "--features")
    reader = on_grid(reader)
    _ = reader.optional
    # An open HDF5 file would keep the user from writing to it.
    if one_of_many or isinstance(reader.file, HDF5File):
        reader.file.close()
    return reader
