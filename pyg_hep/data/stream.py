"""Shuffled training batches, from files that need not fit in memory."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Batch

from pyg_hep.data.dataset import EventDataset
from pyg_hep.io.hits import HitColumns, cut_into_runs

__all__ = ["ShuffledBatches", "Step"]

# Compressed files are fast to read only in order, so runs of events are shuffled first.
_RUN_HITS = 1 << 15
_RUNS_PER_WINDOW = 32


class Step(NamedTuple):
    """One process's part of a training step."""

    batch: Batch
    epoch: int
    number: int
    """Its place in its pass."""
    ends_pass: bool
    events: int
    """In the batches of all processes."""
    weight: float
    """The batch's size over the mean of all processes, so that each hit or shower counts alike."""


class ShuffledBatches:
    """Pass after pass, each of which gives every event once, in a new order.

    Runs of events from all over the files fill a window, which is shuffled and cut into batches.
    The order follows from the seed and the events' sizes alone. So a run can start again at any
    step, and processes agree on their shares without reading one another's.

    Args:
        dataset: The events.
        events: The positions to use, in rising order. There must be one for each process.
        seed: Decides the order.
        batch_hits: Hits a batch. Its events have similar sizes, so little is lost to padding.
        batch_events: Or this many events a batch, of any size. A generator needs that: batches
            of equal hits would make large showers look more common than they are.
        processes: How many share each step.
    """

    def __init__(
        self,
        dataset: EventDataset,
        events: NDArray,
        seed: int,
        batch_hits: int,
        batch_events: int | None = None,
        processes: int = 1,
    ) -> None:
        self.dataset, self.seed, self.processes = dataset, seed, processes
        self.batch_hits, self.batch_events, self.sizes = batch_hits, batch_events, dataset.sizes
        # Several processes need many runs each, or their shares would differ in size.
        most = None if processes == 1 else max(len(events) // (_RUNS_PER_WINDOW * processes), 1)
        self.runs = [events[run] for run in cut_into_runs(self.sizes[events], _RUN_HITS, most)]

    def steps(self, rank: int = 0, epoch: int = 0, skip: int = 0) -> Iterator[Step]:
        """One process's steps, without end, after `skip` steps of the pass `epoch`."""
        for number in count(epoch):
            yield from self.one_pass(rank, number, skip if number == epoch else 0)

    def one_pass(self, rank: int = 0, epoch: int = 0, skip: int = 0) -> Iterator[Step]:
        """One process's steps in one pass. Windows that are skipped whole are not read."""
        random, done = np.random.default_rng([self.seed, epoch]), 0
        windows = -(-len(self.runs) // (_RUNS_PER_WINDOW * self.processes))
        for left, runs in enumerate(np.array_split(random.permutation(len(self.runs)), windows)):
            shares = [
                np.concatenate([self.runs[r] for r in np.sort(runs[process :: self.processes])])
                for process in range(self.processes)
            ]
            plan = self._plan([self.sizes[share] for share in shares], random)
            first, done = done, done + len(plan)
            if done <= skip:
                continue
            window = self.dataset.columns(shares[rank])
            for number in range(max(first, skip), done):
                batches = plan[number - first]
                sizes = [
                    len(own) if self.batch_events else max(self.sizes[share[own]].sum(), 1)
                    for share, own in zip(shares, batches, strict=True)
                ]
                batch = self._collate(window.take(batches[rank]), epoch, number, rank)
                last = left == windows - 1 and number == done - 1
                weight = float(sizes[rank] / np.mean(sizes))
                yield Step(batch, epoch, number, last, sum(map(len, batches)), weight)

    def _collate(self, columns: HitColumns, *place: int) -> Batch:
        """A transform's random numbers follow from the batch's place, too."""
        if self.dataset.transform is None:
            return self.dataset.collate(columns)
        with torch.random.fork_rng(devices=[]):
            seed = np.random.SeedSequence([self.seed, *place]).generate_state(1)
            torch.default_generator.manual_seed(int(seed[0]))
            return self.dataset.collate(columns)

    def _plan(
        self, shares: list[NDArray], random: np.random.Generator
    ) -> list[tuple[NDArray, ...]]:
        """For each step, the events of each process. None is ever empty."""
        if self.batch_events is not None:
            orders = [random.permutation(len(sizes)) for sizes in shares]
            costs = [np.ones(len(sizes)) for sizes in shares]
            wanted = max(-(-len(sizes) // self.batch_events) for sizes in shares)
        else:
            orders = [
                np.argsort(s * random.uniform(0.8, 1.2, len(s)), kind="stable") for s in shares
            ]
            costs = [sizes[order] for sizes, order in zip(shares, orders, strict=True)]
            wanted = max(len(cut_into_runs(sizes, self.batch_hits)) for sizes in costs)
        steps = min(wanted, *map(len, shares))
        parts = [np.split(o, _even_cuts(c, steps)) for o, c in zip(orders, costs, strict=True)]
        return [tuple(own[step] for own in parts) for step in random.permutation(steps)]


def _even_cuts(costs: NDArray, parts: int) -> NDArray:
    """Where to cut rows into parts of about equal cost, each of at least one row."""
    spent, number = np.cumsum(costs), np.arange(1, parts)
    cuts = np.searchsorted(spent, spent[-1] * number / parts, "right")
    return np.maximum.accumulate(cuts - number).clip(0, len(costs) - parts) + number
