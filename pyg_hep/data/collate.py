"""Columns to `HeteroData`, and results back to the file's order."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns

__all__ = [
    "file_order",
    "to_batch",
    "to_columns",
    "to_event",
    "with_event_attributes",
    "with_hit_attributes",
]


def to_event(columns: HitColumns, views: Sequence[str]) -> HeteroData:
    """The one event that `columns` holds."""
    data = HeteroData()
    _fill(data, columns, views)
    return data


def to_batch(columns: HitColumns, views: Sequence[str]) -> Batch:
    """What `Batch.from_data_list` would give, without building an object for each event."""
    batch = Batch(_base_cls=HeteroData)
    events = len(columns.sizes)
    by_view = _fill(batch, columns, views)
    # `to_data_list` undoes a collation through these three private attributes.
    no_shift = torch.zeros(events, dtype=torch.long)
    batch._num_graphs = events
    batch._slice_dict = dict.fromkeys(columns.events, torch.arange(events + 1))
    batch._inc_dict = dict.fromkeys(columns.events, no_shift)
    for view, event in by_view.items():
        store = batch[view]
        ptr = torch.from_numpy(np.searchsorted(event, np.arange(events + 1)))
        batch._slice_dict[view] = dict.fromkeys(store.keys(), ptr)
        batch._inc_dict[view] = dict.fromkeys(store.keys(), no_shift)
        store.batch = torch.from_numpy(event)
        store.ptr = ptr
    return batch


def to_columns(batch: Batch, before: HitColumns, views: Sequence[str]) -> HitColumns:
    """The reverse of `to_batch`, for a batch that was made of `before` and then transformed."""

    def joined(name: str) -> NDArray:
        return np.concatenate([batch[view][name].numpy(force=True) for view in views])

    event = joined("batch")
    has_places = all(len(batch[v].get("hit_id", ())) == len(batch[v].pos) for v in views)
    order = np.lexsort([joined("hit_id"), event] if has_places else [event])
    hits = {name: joined(name)[order] for name in before.hits if name in batch[views[0]]}
    hits["view"] = np.repeat(np.arange(len(views)), [len(batch[v].pos) for v in views])[order]
    events = before.events | {
        name: rows.numpy(force=True)
        for name, rows in batch._global_store.items()
        if isinstance(rows, Tensor) and rows.shape[:1] == before.sizes.shape
    }
    return HitColumns(np.bincount(event, minlength=len(before.sizes)), events, hits)


def file_order(batch: Batch, columns: HitColumns, views: Sequence[str]) -> NDArray:
    """The index that puts the hits of `batch`, view after view, in the order of `columns`."""
    rows = np.concatenate(
        [columns.ptr[batch[view].batch.numpy()] + batch[view].hit_id.numpy() for view in views]
    )
    order = np.argsort(rows, kind="stable")
    if not np.array_equal(rows[order], np.arange(len(columns.event))):
        raise InputError("the data set's transform adds or drops hits, but each needs one result")
    return order


def with_hit_attributes(data: HeteroData, views: Sequence[str], **attributes: Tensor) -> HeteroData:
    """A shallow copy of `data` with new attributes, whose rows come view after view."""
    data = copy.copy(data)
    sizes = [data[view].pos.size(0) for view in views]
    for name, rows in attributes.items():
        for view, part in zip(views, rows.split(sizes), strict=True):
            data[view][name] = part.to(data[view].pos.device)
    if isinstance(data, Batch):
        for table in "_slice_dict", "_inc_dict":
            old = getattr(data, table)
            new = {view: old[view] | dict.fromkeys(attributes, old[view]["pos"]) for view in views}
            setattr(data, table, {**old, **new})
    return data


def with_event_attributes(data: HeteroData, **attributes: Tensor) -> HeteroData:
    """A shallow copy of `data` with new attributes, which have one row per event."""
    data = copy.copy(data)
    for name, rows in attributes.items():
        data[name] = rows.to(data.node_stores[0].pos.device)
    if isinstance(data, Batch):
        rows = torch.arange(data.num_graphs + 1)
        data._slice_dict = data._slice_dict | dict.fromkeys(attributes, rows)
        data._inc_dict = data._inc_dict | dict.fromkeys(attributes, 0 * rows[1:])
    return data


def _fill(data: HeteroData, columns: HitColumns, views: Sequence[str]) -> dict[str, NDArray]:
    """Returns the event of each view's hits."""
    for name, column in columns.events.items():
        data[name] = torch.from_numpy(column.copy())
    by_view = {}
    for number, view in enumerate(views):
        store = data[view]
        rows = np.flatnonzero(columns.hits["view"] == number)
        for name, column in columns.hits.items():
            if name != "view":
                store[name] = torch.from_numpy(column.take(rows, axis=0, mode="clip"))
        sizes = np.diff(np.searchsorted(rows, columns.ptr))
        by_view[view] = np.repeat(np.arange(len(sizes)), sizes)
        rows -= np.repeat(columns.ptr[:-1], sizes)
        store.hit_id = torch.from_numpy(rows)
    return by_view
