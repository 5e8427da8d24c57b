"""Makes crowded events out of ordinary ones, so that a segmenter learns to find many prongs."""

import copy

import torch
from torch_geometric.data import Batch

from pyg_hep.schema import NONE

__all__ = ["pile_up"]

_MOST_EVENTS, _MOST_HITS = 24, 2000
_LEAST_SPREAD, _MOST_SPREAD = 60.0, 400.0


def pile_up(batch: Batch) -> Batch:
    """Merge runs of events, and move each prong to a place of its own.

    A prong moves equally along the shared axis in every view. Hits with no prong are dropped,
    since they would lie around nothing. The result is only for the loss: its last events are empty.
    """
    views, events = batch.node_types, batch.num_graphs
    hits = sum(len(batch[view].pos) for view in views)
    merged = int(
        torch.randint(2, max(min(_MOST_EVENTS, _MOST_HITS * events // (hits + 1)), 2) + 1, ())
    )
    prong = torch.cat([batch[view].prong for view in views])
    event = torch.cat([batch[view].batch for view in views])
    if not bool((prong != NONE).any()):
        return batch
    keys, number = (prong * events + event).unique(return_inverse=True)
    # Some piles start in the same planes, as tracks from one source do.
    spread = _LEAST_SPREAD + (_MOST_SPREAD - _LEAST_SPREAD) * torch.rand(1 + len(views)) ** 2
    spread[0] *= (1.3 * torch.rand(()) - 0.3).clamp(min=0)
    shifts = (torch.rand(len(keys), 1 + len(views)) * spread).round().to(event.device)

    batch = copy.copy(batch)
    numbers = number.split([len(batch[view].pos) for view in views])
    for axis, (view, own) in enumerate(zip(views, numbers, strict=True), start=1):
        store = batch[view]
        kept = (store.prong != NONE).nonzero().squeeze(1)
        store.pos = (store.pos + shifts[:, [0, axis]][own])[kept]
        store.x, store.y, store.prong = store.x[kept], store.y[kept], own[kept]
        store.batch = store.batch[kept] // merged
    return batch
