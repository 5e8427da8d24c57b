"""Keeps compiled kernels on disk, each in a file that is named after all it depends on.

Numba's own cache numbers its files in a shared index. After a failed write, or when two processes
write at once, that index can name another kernel's file for good.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

__all__ = ["KernelCache", "sources_beside"]


class KernelCache(FunctionCache):
    """Numba still chooses the folder, and raises `RuntimeError` if none can be written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Numba would first import its compiler, but a stored kernel needs only its runtime."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """A kernel that cannot be stored is compiled again next time."""
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _Files:
    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self.folder, self.function = folder, function

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                return pickle.loads(stored[32:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        path, data = self._path(key), dumps(compiled)
        scratch = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            scratch.write_bytes(hashlib.sha256(data).digest() + data)
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)

    def flush(self) -> None:
        """No file is ever stale, so there is nothing to drop."""

    def _path(self, key: Any) -> Path:
        signature, processor, _ = key
        sources = sources_beside(self.function)
        versions = numba.__version__, sys.version, numba.config.BOUNDSCHECK
        facts = self.function.__module__, self.function.__qualname__, signature, processor
        name = hashlib.sha256(repr((facts, versions, sources)).encode()).hexdigest()[:32]
        return self.folder / f"{self.function.__name__}-{name}.nbc"


def sources_beside(function: Callable[..., Any]) -> str:
    """A hash of the function's folder. A kernel also holds the code of those that it calls."""
    return _sources(Path(function.__code__.co_filename).parent)


@cache
def _sources(folder: Path) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py"))))).hexdigest()
