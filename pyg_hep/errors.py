"""The error that the command line reports as one line."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec

__all__ = ["InputError", "NotFinite", "naming", "require_extra"]


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and says why."""


class NotFinite(InputError):
    """An op was given a NaN or an infinite number."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's name before errors from code that sees only its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def require_extra(extra: str, purpose: str, module: str) -> None:
    """Give the line that installs an extra, if its module is missing."""
    if not find_spec(module):
        command = shlex.join(["pip", "install", *(_packages_of(extra) or [module])])
        raise InputError(f"{purpose} needs the {extra} extra: {command}")


def _packages_of(extra: str) -> list[str]:
    """pyg_hep is not on PyPI, so `pip install 'pyg_hep[extra]'` could find a stranger's package."""
    try:
        needs = [line.partition(";") for line in metadata.requires("pyg_hep") or ()]
    except metadata.PackageNotFoundError:
        return []
    return [need.strip() for need, _, marker in needs if marker.strip() == f'extra == "{extra}"']
