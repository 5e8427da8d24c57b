"""A file that is being read. It survives forks and pickling, and names itself in errors."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyg_hep.errors import InputError

__all__ = ["InputFile"]


class InputFile:
    """Holds what a library has opened, once in each process, until `close`."""

    is_on_disk = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.absolute = Path(path).expanduser().absolute()
        self._held: dict[Any, Any] = {}
        self._process = os.getpid()
        self._identity: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": {}}

    def error(self, cause: str) -> InputError:
        """An error to raise about this file."""
        return InputError(f"{self.path}: {cause}")

    def close(self) -> None:
        """Release the file until it is next read."""
        self._held = {}

    def hold(self, key: Any, make: Callable[[], Any]) -> Any:
        """The result of `make`, which is called again only after `close` or in a new process."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self.close()
        if key not in self._held:
            if not self._held:
                self._require_unchanged()
            self._held[key] = make()
        return self._held[key]

    def read_bytes(self, start: int = 0, count: int = -1) -> bytes:
        """Up to `count` bytes from `start` on."""
        self._require_unchanged()
        try:
            with self.absolute.open("rb") as file:
                file.seek(start)
                return file.read(count)
        except OSError as error:
            raise self.error(str(error.strerror).lower()) from None

    def names(self) -> list[str]:
        """The top-level entries of an HDF5 file. Other files have none."""
        return []

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Around a library's decoder, which raises errors of any kind on a damaged file."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise self.error(f"the file is truncated or damaged ({cause})") from None

    def _require_unchanged(self) -> None:
        if not self.absolute.is_file():
            raise self.error("is a folder" if self.absolute.is_dir() else "no such file")
        status = self.absolute.stat()
        self._identity = self._identity or (status.st_ino, status.st_size)
        if self._identity != (status.st_ino, status.st_size):
            raise self.error("has changed since it was opened; open it again")
