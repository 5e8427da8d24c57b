"""Finds a text table's header, its separator and its decimal mark."""

import csv
import re
from typing import NamedTuple

from pyg_hep.io.formats.tables.roles import holds_numbers
from pyg_hep.io.input_file import InputFile

__all__ = ["Dialect", "doubtful_number", "find_dialect", "plain_lines"]

_HEAD_BYTES = 1 << 16
_HEAD_LINES = 200
_LEAST_COLUMNS = 3
_SEPARATORS = "\t", ";", "|", ",", " "
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_POINTED_THOUSANDS = rb"(?<![\w.])[1-9]\d{0,2}\.\d{3}(?![\w.])"
_DECIMAL_POINT = re.compile(rb"(?<![\w.])(?!" + _POINTED_THOUSANDS + rb")\d*\.\d+(?![\d.])")
# Bytes that are not UTF-8 are spelled out, so that words which differ in them stay apart.
_UNKNOWN_BYTES = "backslashreplace"


class Dialect(NamedTuple):
    """How the rows are written, and the byte at which they start."""

    names: list[str]
    separator: str
    decimal: str
    start: int
    above: list[str]
    """The fields of the line above the names."""


def plain_lines(text: bytes, dialect: Dialect) -> bytes:
    """Valid UTF-8 in which each line ends in a line feed, and none is a comment."""
    if not text.isascii():
        text = text.decode(errors=_UNKNOWN_BYTES).encode()
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"#" in text:

        def unless_comment(match: re.Match[bytes]) -> bytes:
            return b"" if _is_comment(match[0], dialect.separator, dialect.names) else match[0]

        text = re.sub(rb'(?m)^[ \t"]*#.*\n?', unless_comment, text)
    text = _single_spaced(text) if dialect.separator == " " else text
    return text if text.endswith(b"\n") else text + b"\n"


def doubtful_number(text: bytes) -> str | None:
    """A number such as 1.500, if no other shows that the point is not a thousands mark."""
    if b"." not in text or _DECIMAL_POINT.search(text):
        return None
    return found[0].decode() if (found := re.search(_POINTED_THOUSANDS, text)) else None


def _is_comment(line: bytes, separator: str, names: list[str]) -> bool:
    """A whole row whose first field starts with #, as a spreadsheet's #N/A does, is data."""
    start = line.lstrip(b' \t"')
    if not start.startswith(b"#"):
        return False
    fields = _fields(line, separator)
    # Where only numbers can stand, a number after the # is a row that someone has switched off.
    switched_off = holds_numbers(names[0]) and bool(_NUMBER.fullmatch("".join(fields[:1])))
    return start[1:2].isspace() or len(fields) != len(names) or fields == names or switched_off


def _single_spaced(text: bytes) -> bytes:
    return re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", text))


def find_dialect(file: InputFile) -> Dialect | None:
    """The header is the first line of names that is followed by as many fields, with numbers."""
    head = file.read_bytes(0, _HEAD_BYTES)
    lines = []
    end = 0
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
    rows = [_fields(line, separator) for line, _ in lines]
    for number, (names, (_, end)) in enumerate(zip(rows, lines, strict=True)):
        above = rows[number - 1] if number else []
        if len(names) < _LEAST_COLUMNS or any(map(_NUMBER.fullmatch, names)):
            continue
        later = zip(rows[number + 1 :], lines[number + 1 :], strict=True)
        below = [row for row, (line, _) in later if not _is_comment(line, separator, names)]
        if not below:  # a table with no rows
            return None if separator == " " else Dialect(names, separator, ".", end, above)
        first = below[0]
        fits = len(first) >= len(names) and not any(first[len(names) :])
        if fits and any(map(_NUMBER.fullmatch, first)):
            commas = [field for row in below for field in row if _DECIMAL_COMMA.fullmatch(field)]
            # 1,234 alone could be a thousand, so it stays text, which is then refused.
            decimal = "." if all(map(_THOUSANDS.fullmatch, commas)) else ","
            return Dialect(names + first[len(names) :], separator, decimal, end, above)
    return None


def _fields(line: bytes, separator: str) -> list[str]:
    line = _single_spaced(line) if separator == " " else line
    text = (
        line.decode("utf-8-sig", errors=_UNKNOWN_BYTES).rstrip("\r\n").removeprefix("#").lstrip(" ")
    )
    return [field.strip() for field in next(csv.reader([text], delimiter=separator), [])]
