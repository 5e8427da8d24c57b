"""A lazy PyG data set over one or many files."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch_geometric.data import Batch, Dataset, HeteroData

from pyg_hep.data.collate import to_batch, to_event
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Grid, PixelMap
from pyg_hep.io.hits import HitColumns, pointers
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.readers import Reader, open_reader

__all__ = ["EventDataset", "Source", "cut_into_runs", "open_dataset"]

Transform = Callable[[HeteroData], HeteroData]

# Reading across a gap of this many hits is cheaper than starting another read.
_GAP_HITS = 2_000
_BLOCK_HITS, _BLOCK_EVENTS = 1 << 18, 1 << 12
_MAX_OPEN_FILES = 16


class EventDataset(Dataset):
    """Events as `HeteroData`, read when they are asked for. `open_dataset` makes one.

    Each node type has `pos`, `x`, `hit_id` (the hit's row within its event) and, where the files
    have truth, `y` and `prong`. Each event has `event_id` and `file_id`. A shower also has
    `momentum` in GeV, and `theta` and (where recorded) `phi` in degrees.
    """

    def __init__(self, readers: Sequence[Reader], transform: Transform | None) -> None:
        super().__init__(transform=transform)
        self._readers, first = list(readers), readers[0]
        for reader in readers:
            if (reader.geometry, reader.optional) != (first.geometry, first.optional):
                raise reader.file.error(
                    f"has {_contents(reader)}, but {first.file.path} has {_contents(first)}"
                )
        self.format, self.geometry, self.optional = first.format, first.geometry, first.optional
        self.views: tuple[str, ...] = first.views
        self.classes: tuple[str, ...] = first.classes
        self.paths = [reader.file.path for reader in readers]
        self._file_ptr = pointers(np.array([len(reader.ptr) - 1 for reader in readers]))
        self._sizes = np.concatenate([np.diff(reader.ptr) for reader in readers])
        self._open_files: dict[int, None] = {}

    @property
    def name(self) -> str:
        """The files, for a message."""
        others = len(self.paths) - 1
        return str(self.paths[0]) + (f" (and {others} more)" if others else "")

    @property
    def sizes(self) -> NDArray:
        """Hits in each event."""
        return self._sizes if self._indices is None else self._sizes[np.array(self._indices, int)]

    @property
    def num_classes(self) -> int:
        """The number of particle classes."""
        return len(self.classes)

    def len(self) -> int:
        """Events in the files."""
        return self._sizes.size

    def get(self, idx: int) -> HeteroData:
        """The event at a position in the files, without the transform."""
        return to_event(self._read(np.array([range(self.len())[idx]])), self.views)

    def columns(self, events: ArrayLike) -> HitColumns:
        """Events, by position or by mask, as NumPy columns, without the transform."""
        selection, chosen = self.indices(), np.asarray(events).reshape(-1)
        if chosen.dtype == bool:
            chosen = np.arange(len(selection))[chosen]
        return self._read(np.array([selection[event] for event in chosen.tolist()], np.int64))

    def blocks(self) -> Iterator[HitColumns]:
        """All events in order, as NumPy columns of bounded size."""
        return map(self.columns, cut_into_runs(self.sizes, _BLOCK_HITS, _BLOCK_EVENTS))

    def collate(self, columns: HitColumns) -> Batch:
        """The `Batch` that PyG's `DataLoader` would make of these events, transform included."""
        batch = to_batch(columns, self.views)
        if self.transform is None:
            return batch
        return Batch.from_data_list([self.transform(event) for event in batch.to_data_list()])

    def batch(self, events: ArrayLike) -> Batch:
        """The given events as one `Batch`, sliced from the columns at once."""
        return self.collate(self.columns(events))

    def require_map(self, purpose: str, truth: bool = False) -> PixelMap:
        """The size of the views. Refuses showers and, if asked, files that lack truth."""
        if not isinstance(self.geometry, PixelMap):
            raise InputError(f"{self.name}: holds showers, but {purpose} needs multi-view events")
        missing = [_OPTIONAL[key] for key in ("y", "prong") if truth and key not in self.optional]
        if missing:
            raise InputError(f"{self.name}: {purpose} needs {' and '.join(missing)}, but has none")
        return self.geometry

    def require_grid(self, purpose: str) -> Grid:
        """The calorimeter's grid. Refuses multi-view events."""
        if not isinstance(self.geometry, Grid):
            raise InputError(f"{self.name}: holds multi-view events, but {purpose} needs showers")
        return self.geometry

    def cells(self, columns: HitColumns, grid: Grid) -> tuple[NDArray, NDArray, NDArray]:
        """What `grid` reads out for these showers: each cell's shower, indices and energy."""
        with naming(self.name):
            cell = grid.locate(columns.hits["pos"])
        return grid.read_out(columns.event, cell, columns.hits["x"][:, 0])

    def __getitems__(self, events: list[int]) -> list[HeteroData]:
        # torch's DataLoader calls this, so that a batch costs one read.
        columns = self.columns(events)
        found = [to_event(columns.take(np.array([i])), self.views) for i in range(len(events))]
        return found if self.transform is None else [self.transform(event) for event in found]

    def _read(self, events: NDArray) -> HitColumns:
        if events.size == 0:
            return self._read_span(0, 0, 0)
        wanted, inverse = np.unique(events, return_inverse=True)
        cuts = np.searchsorted(wanted, self._file_ptr)
        parts = []
        for file in np.flatnonzero(np.diff(cuts)):
            local = wanted[cuts[file] : cuts[file + 1]] - self._file_ptr[file]
            ptr = self._readers[file].ptr
            far = ptr[local[1:]] - ptr[local[:-1] + 1] > _GAP_HITS
            for run in np.split(local, np.flatnonzero(far) + 1):
                parts.append(self._read_span(int(file), run[0], run[-1] + 1).take(run - run[0]))
        return HitColumns.concatenate(parts).take(inverse)

    def _read_span(self, file: int, first: int, last: int) -> HitColumns:
        self._open_files[file] = None
        if len(self._open_files) > _MAX_OPEN_FILES:
            oldest = next(number for number in self._open_files if number != file)
            del self._open_files[oldest]
            self._readers[oldest].file.close()
        columns = self._readers[file].read(first, last)
        return replace(columns, events=columns.events | {"file_id": np.full(last - first, file)})


Source = PathLike | Sequence[PathLike] | EventDataset

_OPTIONAL = {
    "y": "true classes (cvnmap_label)",
    "prong": "true prongs (cvnmap_object)",
    "phi": "phi",
}


def open_dataset(source: Source, transform: Transform | None = None) -> EventDataset:
    """Open files of events as a PyG `Dataset`, without loading their hits.

    Args:
        source: A path, a glob pattern, or a list of either. An open data set is returned as it is.
        transform: Applied to each event as it is read.

    Raises:
        InputError: A file is missing, damaged, of another kind, or listed twice.
    """
    if isinstance(source, EventDataset):
        if transform is not None:
            raise ValueError("the data set is open already; set its transform instead")
        return source
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    paths = [path for pattern in patterns for path in _expand(Path(pattern).expanduser())]
    if not paths:
        raise InputError("expected at least one file")
    seen: dict[Path, Path] = {}
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path}: listed twice, so its events would count double")
        seen[path.resolve()] = path
    return EventDataset([open_reader(path) for path in paths], transform)


def cut_into_runs(sizes: NDArray, max_hits: int, max_events: int | None = None) -> list[NDArray]:
    """Cut events into consecutive runs within both limits. A run has at least one event."""
    ptr, runs, start = pointers(sizes), [], 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ptr, ptr[start] + max_hits, "right")) - 1, start + 1)
        stop = stop if max_events is None else min(stop, start + max_events)
        runs.append(np.arange(start, stop))
        start = stop
    return runs


def _expand(pattern: Path) -> list[Path]:
    """The files that a pattern matches. With none, the reader reports it as missing."""
    if pattern.exists():
        return [pattern]
    return [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))] or [pattern]


def _contents(reader: Reader) -> str:
    extras = " and ".join(_OPTIONAL[key] for key in reader.optional) or "no truth"
    return f"{reader.geometry}, with {extras}"
