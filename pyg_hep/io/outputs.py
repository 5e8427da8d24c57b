"""Outputs appear whole or not at all, and never replace an input."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyg_hep.errors import InputError

__all__ = [
    "SCRATCH_PREFIX",
    "PathLike",
    "atomic_file",
    "atomic_files",
    "real_path",
    "require_writable",
]

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".pyg-hep-"
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def real_path(path: PathLike) -> Path:
    """Where a path leads. `new/../input.h5` is the input even before `new` exists."""
    return Path(os.path.realpath(Path(path).expanduser()))


def require_writable(paths: Iterable[PathLike], inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, outputs that cannot or must not be written."""
    sources = [source for source in map(real_path, inputs) if source.exists()]
    for path in paths:
        target = real_path(path)
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: is a folder or a device, but the output is a file")
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{path}: is an input, and would be overwritten")
        with _scratch_near(path):
            pass


@contextmanager
def atomic_files(
    folder: PathLike, names: Iterable[str], inputs: Iterable[PathLike] = ()
) -> Iterator[Path]:
    """Give a scratch folder to write `names` in. They move into `folder` only on success."""
    targets = [Path(folder) / name for name in names]
    require_writable(targets, inputs)
    with _room_needed(targets[0]), _scratch_near(targets[0]) as scratch:
        yield Path(scratch)
        for target in targets:  # or a machine's crash could leave an empty file under the name
            with Path(scratch, target.name).open("rb+") as file:
                os.fsync(file.fileno())
        real_path(folder).mkdir(parents=True, exist_ok=True)
        for target in targets:
            Path(scratch, target.name).replace(real_path(folder) / target.name)


@contextmanager
def atomic_file(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Give a scratch path to write. It moves to `path` only on success."""
    if os.fspath(path).endswith(("/", os.sep, f"{os.sep}.")):
        raise InputError(f"{path}: names a folder, but the output is a file; add the file's name")
    path = Path(path)
    with atomic_files(path.parent, [path.name], inputs) as scratch:
        yield scratch / path.name


@contextmanager
def _room_needed(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        cause = os.strerror(error.errno).lower()
        raise InputError(
            f"{path}: cannot be written ({cause}); make room, or write elsewhere"
        ) from None


def _scratch_near(path: PathLike) -> tempfile.TemporaryDirectory[str]:
    """A rename is atomic only within one file system, so scratch goes beside the output."""
    folder = real_path(Path(path).parent)
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    try:
        return tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=nearest)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from None
