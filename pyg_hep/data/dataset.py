"""A lazy PyG data set over one or many files."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Batch, Dataset, HeteroData

from pyg_hep.data.collate import to_batch, to_columns, to_event
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.opening import Source, open_files
from pyg_hep.io.reader import Reader

__all__ = ["EventDataset", "open_dataset"]

Transform = Callable[[HeteroData], HeteroData]


class EventDataset(EventFiles, Dataset):
    """Events as `HeteroData`, read when they are asked for. `open_dataset` makes one.

    Each node type has `pos`, `x`, `hit_id` (the hit's row within its event) and, where the files
    have truth, `y` and `prong`. Each of `features` is one more attribute. Each event has
    `event_id`, `file_id` and any other identifiers of its file, and may have a true `vertex`,
    `event_class` and `energy`. A shower also has, where recorded, `momentum` in GeV, `theta` and
    `phi` in degrees, and its particle's code `pdg`.
    """

    def __init__(self, readers: Sequence[Reader], transform: Transform | None) -> None:
        Dataset.__init__(self, transform=transform)
        EventFiles.__init__(self, readers)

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

    def collate(self, columns: HitColumns) -> Batch:
        """The `Batch` that PyG's `DataLoader` would make of these events, transform included."""
        batch = to_batch(columns, self.views)
        if self.transform is None:
            return batch
        return Batch.from_data_list([self._transformed(event) for event in batch.to_data_list()])

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, slice) or np.ndim(idx):
            return super().__getitem__(idx)
        return self._transformed(self.get(self.indices()[idx]))

    def _transformed(self, event: HeteroData) -> HeteroData:
        """A true vertex becomes unknown if the transform moves the hits and leaves it behind."""
        if self.transform is None:
            return event
        if "vertex" not in event:
            return self.transform(event)
        vertex = event.vertex.clone()
        before = [_places(event[view].pos) for view in self.views]
        event = self.transform(event)
        pairs = zip((_places(event[view].pos) for view in self.views), before, strict=True)
        if event.vertex.equal(vertex) and not all(torch.isin(*pair).all() for pair in pairs):
            event.vertex = torch.full_like(vertex, torch.nan)
        return event

    def as_seen(self, columns: HitColumns) -> HitColumns:
        """These events after the transform, which is how a network sees them."""
        if self.transform is None or not len(columns.sizes):
            return columns
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return to_columns(self.collate(columns), columns, self.views)

    def batch(self, events: ArrayLike) -> Batch:
        """The given events as one `Batch`, sliced from the columns at once."""
        return self.collate(self.columns(events))

    def __getitems__(self, events: list[int]) -> list[HeteroData]:
        # torch's DataLoader calls this, so that a batch costs one read.
        columns = self.columns(events)
        found = [to_event(columns.take(np.array([i])), self.views) for i in range(len(events))]
        return [self._transformed(event) for event in found]


def _places(pos: Tensor) -> Tensor:
    """One number for each position, made of the bits of both its coordinates."""
    return (pos[:, :2].float() + 0.0).contiguous().view(-1).view(torch.int64)


def open_dataset(
    source: Source, transform: Transform | None = None, **options: Any
) -> EventDataset:
    """Open files of events as a PyG `Dataset`, without loading their hits.

    Args:
        source: A path, a glob pattern, or a list of either. Or dense maps (events, views, rows,
            columns), or columns by name, such as a data frame. An open data set is returned as
            it is.
        transform: Applied to each event as it is read.
        **options: What some formats need, such as `collections`: see `pyg_hep.io.ReadOptions`.

    Raises:
        InputError: A file is missing, damaged, of another kind, or listed twice.
    """
    if isinstance(source, EventDataset) and transform is not None:
        raise ValueError("the data set is open already; set its transform instead")
    files = open_files(source, **options)
    return files if isinstance(files, EventDataset) else EventDataset(files.readers, transform)
