"""The error that the command line reports as one line."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["InputError", "naming"]


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and says why."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's name before errors from code that sees only its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
