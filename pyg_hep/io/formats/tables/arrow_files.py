"""CSV and Parquet files, through pyarrow. Its thread pools stay unused, so workers may fork."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyg_hep.errors import require_extra
from pyg_hep.geometry import PixelMap
from pyg_hep.io.formats.padded_showers import read_geometry
from pyg_hep.io.formats.tables.dialect import doubtful_number, find_dialect, plain_lines
from pyg_hep.io.formats.tables.hit_table import Column, HitTable
from pyg_hep.io.formats.tables.roles import are_names
from pyg_hep.io.formats.tables.spreadsheet import unquoted
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.options import ReadOptions
from pyg_hep.settings import Settings

__all__ = ["METADATA_KEY", "CsvFile", "ParquetFile", "TableDescription", "require_pyarrow"]

FORMAT_VERSION = 1
METADATA_KEY = b"pyg_hep"
_CSV_CHUNK_BYTES = 1 << 22
_LONGEST_LINE = 1 << 16


class TableDescription(Settings):
    """What our Parquet files store beside their rows."""

    format_version: int = FORMAT_VERSION
    map: PixelMap | None = None
    grid: str | None = None
    voxels: bool = False
    views: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None


def require_pyarrow(name: object) -> None:
    """Give the line that installs it, if it is missing."""
    require_extra("tables", f"{name}: a table of hits", "pyarrow")


class ParquetFile(HitTable):
    """A chunk is a row group."""

    format = "Parquet hit table"

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It starts with Parquet's mark."""
        return file.read_bytes(0, 4) == b"PAR1"

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        require_pyarrow(file.path)
        with file.reporting_damage():
            schema = self._open().schema_arrow
            self._groups = self._open().num_row_groups
            values = json.loads((schema.metadata or {}).get(METADATA_KEY, "{}"))
            if values.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
                raise file.error(f"has format version {values['format_version']}; upgrade pyg_hep")
            names = schema.names
        stored = TableDescription.read(values, file.path)
        self.are_voxels = stored.voxels
        geometry = stored.map or read_geometry(stored.grid, file)
        self.open_table(names, max(self._groups, 1), geometry, stored.views, stored.classes)

    def chunk(self, number: int, names: Sequence[str]) -> list[Column]:
        """Only the named columns are decoded."""
        with self.file.reporting_damage():
            groups = [number] if self._groups else []
            table = self._open().read_row_groups(groups, names, use_threads=False)
            return [_column(table[name], name, self.file) for name in names]

    def _open(self) -> Any:
        from pyarrow import parquet

        def open_file() -> Any:
            schema = parquet.read_metadata(self.file.absolute).schema
            return parquet.ParquetFile(
                self.file.absolute,
                read_dictionary=[own.path for own in schema if own.physical_type == "BYTE_ARRAY"],
                pre_buffer=False,
                page_checksum_verification=True,
            )

        return self.file.hold("file", open_file)


class CsvFile(HitTable):
    """A chunk is a few megabytes of whole lines."""

    format = "CSV hit table"

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It is text with a header over numbers."""
        return file.hold("dialect", lambda: find_dialect(file)) is not None

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        require_pyarrow(file.path)
        dialect = file.hold("dialect", lambda: find_dialect(file))
        size = file.absolute.stat().st_size
        if len(dialect.above) == len(dialect.names) and are_names(dialect.above, dialect.names):
            raise file.error(
                f"has a row of units or other text under its header "
                f"({', '.join(dialect.names[:8])}); delete that row"
            )
        self._dialect = dialect
        self._cuts = [dialect.start]
        while (at := self._cuts[-1] + _CSV_CHUNK_BYTES) < size - _LONGEST_LINE:
            self._cuts.append(at + len(file.read_bytes(at, _LONGEST_LINE).splitlines(True)[0]))
        self._cuts.append(size)
        self.open_table(dialect.names, len(self._cuts) - 1)

    def chunk(self, number: int, names: Sequence[str]) -> list[Column]:
        """Rows of only separators or spaces, and comments, are no hits."""
        import pyarrow
        from pyarrow import csv

        all_names, separator, decimal, *_ = self._dialect
        start, stop = self._cuts[number : number + 2]
        text = plain_lines(self.file.read_bytes(start, stop - start), self._dialect)
        odd_rows = []
        # Where fields are set apart by semicolons, a point usually marks thousands.
        doubt = separator == ";" and doubtful_number(text)
        if doubt and doubtful_number(self.file.read_bytes(self._cuts[0], _LONGEST_LINE) + text):
            raise self.file.error(
                f"{doubt} could be a decimal or a thousand, in a file with semicolons; save it "
                f"with no thousands marks, or with commas between its fields"
            )

        def skip_or_stop(row: Any) -> str:
            odd_rows.append(row)
            return "error" if row.text.strip(f" \t{separator}") else "skip"

        places = [str(all_names.index(name)) for name in names]
        with self.file.reporting_damage():
            try:
                table = csv.read_csv(
                    pyarrow.BufferReader(text),
                    csv.ReadOptions(
                        use_threads=False,
                        column_names=[str(n) for n in range(len(all_names))],
                        block_size=len(text) + 1,
                    ),
                    csv.ParseOptions(
                        delimiter=separator,
                        ignore_empty_lines=False,
                        invalid_row_handler=skip_or_stop,
                    ),
                    csv.ConvertOptions(
                        include_columns=places,
                        decimal_point=decimal,
                        null_values=[*(" " * n for n in range(32)), "NA", "NaN", "nan"],
                        true_values=[],
                        false_values=[],
                        strings_can_be_null=True,
                        auto_dict_encode=True,
                    ),
                )
            except pyarrow.ArrowInvalid:
                if not odd_rows:
                    raise
                raise self.file.error(
                    f"expected {len(all_names)} fields, as in its header, but the row "
                    f"{odd_rows[-1].text[:80]!r} has {odd_rows[-1].actual_columns}"
                ) from None
            if b'"' in text and table.num_rows + len(odd_rows) != text.count(b"\n"):
                line = next((own for own in text.splitlines() if own.count(b'"') % 2), text)
                raise self.file.error(
                    f"a quote is not closed in the row {line[:80].decode(errors='replace')!r}"
                )
            named = zip(places, names, strict=True)
            columns = [_column(table[place], name, self.file) for place, name in named]
        return [own._replace(words=own.words and [*map(unquoted, own.words)]) for own in columns]


def _column(chunked: Any, name: str, file: InputFile) -> Column:
    import pyarrow
    from pyarrow import types

    rows = chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    kind = rows.type
    words = None
    if types.is_dictionary(kind) and _is_numeric(kind.value_type):
        rows = rows.dictionary_decode()
    elif types.is_null(kind) or types.is_decimal(kind):
        rows = rows.cast(pyarrow.float64())
    elif types.is_nested(kind):
        raise file.error(f"expected one row per hit, but {name} holds {kind}")
    elif not _is_numeric(kind):
        coded = rows.dictionary_encode()
        words = [
            word.decode(errors="backslashreplace") if isinstance(word, bytes) else str(word)
            for word in coded.dictionary.to_pylist()
        ]
        rows = coded.indices
    blank = np.asarray(rows.is_null()) if rows.null_count else None
    return Column.of(np.asarray(rows if blank is None else rows.fill_null(0)), blank, words)


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    return types.is_integer(kind) or types.is_floating(kind)
