"""Events that are in memory already: dense maps, or columns with one row per hit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.formats.dense_maps import DenseMaps
from pyg_hep.io.formats.pixel_maps import MapShape
from pyg_hep.io.formats.tables import Column, HitTable
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.reader import Reader

__all__ = ["column_names", "open_arrays"]

_CHUNK_ROWS = 1 << 18


def column_names(source: Any) -> Iterable[Any] | None:
    """Those of a mapping, a data frame or an Arrow table. Anything else has none."""
    return source.keys() if hasattr(source, "keys") else getattr(source, "column_names", None)


def open_arrays(source: Any, options: ReadOptions) -> Reader:
    """A reader for maps (events, views, rows, columns), or for arrays by name."""
    arrays = (
        {"value": np.asarray(source)}
        if (names := column_names(source)) is None
        else {str(name): np.asarray(source[name]) for name in names}
    )
    dense = any(array.ndim > 2 for array in arrays.values())
    return (_Maps if dense else _Points)(arrays, options)


class _Memory(InputFile):
    is_on_disk = False

    def _require_unchanged(self) -> None:
        pass


class _Maps(DenseMaps):
    format = "dense arrays"

    def __init__(self, arrays: Mapping[str, NDArray], options: ReadOptions) -> None:
        super().__init__(_Memory("the arrays"), options)
        self._arrays = {name: a[None] if a.ndim == 3 else a for name, a in arrays.items()}
        shapes = {array.shape for array in self._arrays.values()}
        numeric = all(array.dtype.kind in "biuf" for array in arrays.values())
        known = {"value"} <= arrays.keys() <= {"value", "label", "prong"}
        (events, *shape), *others = shapes
        if not (known and numeric and len(shape) == 3 and all(shape)) or others:
            found = ", ".join(f"{name} {a.shape} {a.dtype}" for name, a in arrays.items())
            raise self.file.error(
                f"expected value, and maybe label and prong, as numbers of one shape "
                f"(events, views, rows, columns), but got {found}"
            )
        label, prong = (name if name in arrays else None for name in ("label", "prong"))
        self.open_maps(events, MapShape(*shape), "value", label, prong)

    def maps(self, name: str, first: int, last: int) -> NDArray:
        return self._arrays[name][first:last]


class _Points(HitTable):
    format = "arrays of hits"

    def __init__(self, arrays: Mapping[str, NDArray], options: ReadOptions) -> None:
        super().__init__(_Memory("the arrays"), options)
        self._arrays = {n: a[:, 0] if a.shape[1:] == (1,) else a for n, a in arrays.items()}
        shapes = {array.shape for array in self._arrays.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
            raise self.file.error(f"expected columns of one length, but got {found or 'none'}")
        self.open_table(list(arrays), max(-(-shape[0] // _CHUNK_ROWS), 1))

    def chunk(self, number: int, names: Sequence[str]) -> list[Column]:
        rows = slice(number * _CHUNK_ROWS, (number + 1) * _CHUNK_ROWS)
        return [_column(self._arrays[name][rows]) for name in names]


def _column(rows: NDArray) -> Column:
    if rows.dtype.kind in "biuf":
        return Column.of(rows, None, None)
    words, index = np.unique(rows.astype(str), return_inverse=True)
    missing = np.isin(words, ["", "nan", "None", "<NA>"])
    if (
        rows.dtype == object
        and (numbers := np.array(rows[~missing[index]].tolist())).dtype.kind in "iuf"
    ):
        filled = np.zeros(len(rows), numbers.dtype)
        filled[~missing[index]] = numbers
        return Column.of(filled, missing[index], None)
    return Column.of(index, missing[index], words.tolist())
