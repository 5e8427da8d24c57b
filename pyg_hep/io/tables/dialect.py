"""Finds a text table's header, its separator and its decimal mark."""

import csv
import re
from itertools import pairwise
from typing import NamedTuple

from pyg_hep.io.input_file import InputFile

__all__ = ["Dialect", "find_dialect", "single_spaced"]

_HEAD_BYTES, _HEAD_LINES, _LEAST_COLUMNS = 1 << 16, 200, 3
_SEPARATORS = "\t", ";", "|", ",", " "
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Dialect(NamedTuple):
    """How the rows are written, and the byte at which they start."""

    names: list[str]
    separator: str
    decimal: str
    start: int


def single_spaced(text: bytes) -> bytes:
    """Columns that are aligned with spaces, with one space between them."""
    return re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", text))


def find_dialect(file: InputFile) -> Dialect | None:
    """The header is the first line of names that is followed by as many fields, with numbers."""
    head, lines, end = file.read_bytes(0, _HEAD_BYTES), [], 0
    if b"\0" in head:
        return None
    for line in head.splitlines(keepends=True)[:_HEAD_LINES]:
        end += len(line)
        if re.search(rb"[^\s,;|\"]", line):
            lines.append((line, end))
    found = [d for separator in _SEPARATORS if (d := _with_separator(lines, separator))]
    return max(found, key=lambda d: (d.separator != " ", len(d.names)), default=None)


def _with_separator(lines: list[tuple[bytes, int]], separator: str) -> Dialect | None:
    rows = [(_fields(line, separator), end) for line, end in lines]
    # A file of only a header is a table with no rows.
    only = [(rows[0][0][:1] + ["0"] * (len(rows[0][0]) - 1), 0)] if len(rows) == 1 else []
    for (names, end), (first, _) in pairwise(rows + only * (separator != " ")):
        is_header = len(names) >= _LEAST_COLUMNS and not any(map(_NUMBER.fullmatch, names))
        if is_header and len(first) == len(names) and any(map(_NUMBER.fullmatch, first)):
            fields = (field for row, stop in rows if stop > end for field in row)
            commas = [field for field in fields if _DECIMAL_COMMA.fullmatch(field)]
            # 1,234 alone could be a thousand, so it stays text, which is then refused.
            is_decimal = not all(map(_THOUSANDS.fullmatch, commas))
            return Dialect(names, separator, "," if is_decimal else ".", end)
    return None


def _fields(line: bytes, separator: str) -> list[str]:
    line = single_spaced(line) if separator == " " else line
    text = line.decode("utf-8-sig", errors="replace").rstrip("\r\n").removeprefix("#").lstrip(" ")
    return [field.strip() for field in next(csv.reader([text], delimiter=separator), [])]
