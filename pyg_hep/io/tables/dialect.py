"""Finds a text table's header, its separator and its decimal mark."""

import csv
import re
from typing import NamedTuple

from pyg_hep.io.input_file import InputFile

__all__ = ["Dialect", "find_dialect", "plain_lines"]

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


def plain_lines(text: bytes, separator: str) -> bytes:
    """Valid UTF-8 in which each line ends in a line feed, and none is a comment."""
    if not text.isascii():
        text = text.decode(errors="replace").encode()
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"#" in text:
        text = re.sub(rb'(?m)^[ \t"]*#.*\n?', b"", text)
    text = _single_spaced(text) if separator == " " else text
    return text if text.endswith(b"\n") else text + b"\n"


def _single_spaced(text: bytes) -> bytes:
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
    present = (separator for separator in _SEPARATORS if separator.encode() in head)
    found = [dialect for separator in present if (dialect := _with_separator(lines, separator))]
    return max(found, key=lambda d: (d.separator != " ", len(d.names)), default=None)


def _with_separator(lines: list[tuple[bytes, int]], separator: str) -> Dialect | None:
    data = [(_fields(line, separator), end) for line, end in lines if line.lstrip()[:1] != b"#"]
    for line, end in lines:
        names = _fields(line, separator)
        if len(names) < _LEAST_COLUMNS or any(map(_NUMBER.fullmatch, names)):
            continue
        if not (below := [row for row, stop in data if stop > end]):  # a table with no rows
            return None if separator == " " else Dialect(names, separator, ".", end)
        first = below[0]
        fits = len(first) >= len(names) and not any(first[len(names) :])
        if fits and any(map(_NUMBER.fullmatch, first)):
            commas = [field for row in below for field in row if _DECIMAL_COMMA.fullmatch(field)]
            # 1,234 alone could be a thousand, so it stays text, which is then refused.
            decimal = "." if all(map(_THOUSANDS.fullmatch, commas)) else ","
            return Dialect(names + first[len(names) :], separator, decimal, end)
    return None


def _fields(line: bytes, separator: str) -> list[str]:
    line = _single_spaced(line) if separator == " " else line
    text = line.decode("utf-8-sig", errors="replace").rstrip("\r\n").removeprefix("#").lstrip(" ")
    return [field.strip() for field in next(csv.reader([text], delimiter=separator), [])]
