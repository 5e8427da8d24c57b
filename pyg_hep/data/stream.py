"""Shuffled training batches, from files that need not fit in memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch_geometric.data import Batch

from pyg_hep.data.dataset import EventDataset, cut_into_runs

__all__ = ["ShuffledBatches"]

# Compressed files are fast to read only in order, so runs of events are shuffled first.
_RUN_HITS = 1 << 15
_RUNS_PER_WINDOW = 32


class ShuffledBatches:
    """Each pass gives every event once, in a new order.

    Runs of events from all over the files fill a window, which is shuffled and cut into batches.

    Args:
        dataset: The events.
        events: The positions to use, in rising order.
        seed: With `epoch`, which counts the passes, it decides the order.
        batch_hits: Hits a batch. Its events have similar sizes, so little is lost to padding.
        batch_events: Or this many events a batch, of any size. A generator needs that: batches
            of equal hits would make large showers look more common than they are.
    """

    def __init__(
        self,
        dataset: EventDataset,
        events: NDArray,
        seed: int,
        batch_hits: int,
        batch_events: int | None = None,
    ) -> None:
        self.dataset, self.seed, self.epoch = dataset, seed, 0
        self.batch_hits, self.batch_events = batch_hits, batch_events
        self.runs = [events[run] for run in cut_into_runs(dataset.sizes[events], _RUN_HITS)]

    def __iter__(self) -> Iterator[Batch]:
        random = np.random.default_rng([self.seed, self.epoch])
        self.epoch += 1
        windows = -(-len(self.runs) // _RUNS_PER_WINDOW)
        for runs in np.array_split(random.permutation(len(self.runs)), windows) if windows else ():
            window = self.dataset.columns(np.concatenate([self.runs[r] for r in np.sort(runs)]))
            batches = self._cut(window.sizes, random)
            for number in random.permutation(len(batches)):
                yield self.dataset.collate(window.take(batches[number]))

    def _cut(self, sizes: NDArray, random: np.random.Generator) -> list[NDArray]:
        if self.batch_events is not None:
            batches = -(-len(sizes) // self.batch_events)
            return np.array_split(random.permutation(len(sizes)), batches)
        order = np.argsort(sizes * random.uniform(0.8, 1.2, len(sizes)))
        return [order[run] for run in cut_into_runs(sizes[order], self.batch_hits)]
