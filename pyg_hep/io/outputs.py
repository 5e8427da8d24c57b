"""Outputs appear whole or not at all, and never replace an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyg_hep.errors import InputError

__all__ = ["PathLike", "atomic_file", "atomic_files", "require_writable"]

PathLike = str | os.PathLike[str]


def require_writable(paths: Iterable[PathLike], inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, outputs that cannot or must not be written."""
    sources = [Path(source) for source in inputs if Path(source).exists()]
    for path in map(Path, paths):
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is a folder or a device, but the output is a file")
        if path.exists() and any(path.samefile(source) for source in sources):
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
    with _scratch_near(targets[0]) as scratch:
        yield Path(scratch)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for target in targets:
            Path(scratch, target.name).replace(target)


@contextmanager
def atomic_file(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Give a scratch path to write. It moves to `path` only on success."""
    path = Path(path)
    with atomic_files(path.parent, [path.name], inputs) as scratch:
        yield scratch / path.name


def _scratch_near(path: Path) -> tempfile.TemporaryDirectory[str]:
    """A rename is atomic only within one file system, so scratch goes beside the output."""
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        return tempfile.TemporaryDirectory(prefix=".pyg-hep-", dir=nearest)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from None
