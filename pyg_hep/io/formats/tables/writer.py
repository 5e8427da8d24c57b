"""Writes events as a table with one row per hit."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyg_hep.geometry import Geometry, PixelMap
from pyg_hep.io.formats.padded_showers import write_geometry
from pyg_hep.io.formats.tables import event_truth
from pyg_hep.io.formats.tables.arrow_files import METADATA_KEY, TableDescription
from pyg_hep.io.formats.tables.roles import CODE_ROLE, PARTICLE_ROLES
from pyg_hep.io.formats.tables.spreadsheet import quoted
from pyg_hep.io.hits import HitColumns
from pyg_hep.schema import EVENT_CLASSES, IDENTIFIERS, NONE

__all__ = ["TableWriter"]


class TableWriter:
    """Views and classes are written by name. Parquet also stores their order, and the geometry."""

    def __init__(
        self,
        path: Path,
        parquet: bool,
        geometry: Geometry,
        views: Sequence[str],
        classes: Sequence[str],
        voxels: bool,
    ) -> None:
        self._path = path
        self._parquet = parquet
        self._writer: Any = None
        self._open_files = ExitStack()
        self._description = (
            TableDescription(map=geometry, views=tuple(views), classes=tuple(classes))
            if isinstance(geometry, PixelMap)
            else TableDescription(grid=write_geometry(geometry), voxels=voxels)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    def write(self, columns: HitColumns) -> None:
        """Add events. One with no hit gets a row whose hit columns are blank."""
        import pyarrow

        event = np.repeat(np.arange(len(columns.sizes)), np.maximum(columns.sizes, 1))
        names = [name for name in (*IDENTIFIERS, *PARTICLE_ROLES) if name in columns.events]
        table = {"event": columns.events["event_id"][event]}
        table |= {name: columns.events[name][event] for name in names}
        if "pdg" in columns.events:
            table[CODE_ROLE] = columns.events["pdg"][event]
        if "vertex" in columns.events:
            truth = event_truth.to_table(columns.events, self._description.views or ())
            table |= {name: values[event] for name, values in truth.items()}
            table[event_truth.EVENT_CLASS] = self._named(
                table[event_truth.EVENT_CLASS], EVENT_CLASSES
            )
        hits = self._hit_columns(columns)
        blank = columns.sizes[event] == 0
        if blank.any():
            hits = hits.take(pyarrow.array(np.cumsum(~blank) - 1, mask=blank))
        rows = pyarrow.table(table | dict(zip(hits.column_names, hits.columns, strict=True)))
        self._writer = self._writer or self._open_files.enter_context(self._open(rows.schema))
        self._writer.write_table(rows)

    def _hit_columns(self, columns: HitColumns) -> Any:
        import pyarrow

        hits = columns.hits
        (along, across, *depth) = columns.hits["pos"].T
        if depth:
            return pyarrow.table(
                {"x": along, "y": across, "z": depth[0], "energy": hits["x"][:, 0]}
            )

        table = {"view": self._named(hits["view"], self._description.views)}
        table |= {"plane": along, "cell": across, "value": hits["x"][:, 0]}
        table |= {name: hits[name] for name in columns.features}
        if "y" in hits:
            table["label"] = self._named(hits["y"], self._description.classes)
        return pyarrow.table(table | ({"prong": hits["prong"]} if "prong" in hits else {}))

    def _named(self, number: Any, names: Any) -> Any:
        import pyarrow

        indices = pyarrow.array(number.astype(np.int8), mask=number == NONE)
        names = names if self._parquet else [*map(quoted, names)]
        return pyarrow.DictionaryArray.from_arrays(indices, pyarrow.array(names, "string"))

    def _open(self, schema: Any) -> Any:
        from pyarrow import csv, parquet

        if not self._parquet:
            file = self._open_files.enter_context(self._path.open("wb"))
            file.write(_csv_header(schema.names))
            return csv.CSVWriter(file, schema, write_options=csv.WriteOptions(include_header=False))
        schema = schema.with_metadata({METADATA_KEY: self._description.model_dump_json()})
        # Metadata survives in a table that the user changes and saves again. This mark does not.
        compression = dict.fromkeys(schema.names, "snappy") | {"event": "none"}
        return parquet.ParquetWriter(
            self._path, schema, compression=compression, write_page_checksum=True
        )


def _csv_header(names: Sequence[str]) -> bytes:
    """Every name but the first is in quotes. That marks the file as ours, and reads as usual.

    Other programs quote all names or none, so a table that the user has saved again loses the mark.
    """
    others = (name.replace('"', '""') for name in names[1:])
    return ",".join([names[0], *(f'"{name}"' for name in others)]).encode() + b"\n"
