"""Keeps a spreadsheet from running a user's text as a formula."""

import re

__all__ = ["quoted", "unquoted"]

_FORMULA = re.compile(r"'*(?!-\d+$)[-+=@\t\r]")


def quoted(text: str) -> str:
    """With an apostrophe in front, if it would be a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unquoted(text: str) -> str:
    """The reverse."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
