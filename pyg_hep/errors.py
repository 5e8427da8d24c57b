"""The error that the command line reports as one line."""

from collections.abc import Iterator
from contextlib import contextmanager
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
        raise InputError(f"{purpose} needs the {extra} extra: pip install 'pyg_hep[{extra}]'")
