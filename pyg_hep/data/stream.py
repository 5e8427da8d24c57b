"""Shuffled training batches, from files that need not fit in memory."""

import math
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

# Compressed files are fast to read only in order, so they are read in runs of consecutive events.
_RUN_HITS = 1 << 15
_RUNS_PER_WINDOW = 32


class Step(NamedTuple):
    """One process's part of a training step."""

    batch: Batch
    epoch: int
    number: int
    """The step's place in its pass over the data."""
    ends_pass: bool
    events: int
    """The number of events in the batches of all processes together."""
    weight: float
    """The batch's size over the mean of all processes, so that each hit or shower counts alike."""


class ShuffledBatches:
    """Pass after pass, each of which gives every event once, in a new order.

    Runs of consecutive events, from all over the files, fill a window in memory. The window is
    shuffled and cut into batches.

    The order follows from the seed and the events' sizes alone. So a run can start again at any
    step, and processes agree on their shares without reading one another's.

    Args:
        dataset: The events.
        events: The positions to use, in rising order. There must be one for each process.
        seed: Decides the order.
        batch_hits: Hits per batch. Its events have similar sizes, so little is lost to padding.
        batch_events: Or this many events per batch, of any size. A generator needs that: batches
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
        self.dataset = dataset
        self.seed = seed
        self.batch_hits = batch_hits
        self.batch_events = batch_events
        self.processes = processes
        self.sizes = dataset.sizes
        # Several processes need many runs each, or their shares would differ in size.
        max_run_events = None
        if processes > 1:
            max_run_events = max(len(events) // (_RUNS_PER_WINDOW * processes), 1)
        runs = cut_into_runs(self.sizes[events], _RUN_HITS, max_run_events)
        self.runs = [events[run] for run in runs]

    def steps(self, rank: int = 0, epoch: int = 0, skip: int = 0) -> Iterator[Step]:
        """One process's steps, without end, after `skip` steps of the pass `epoch`."""
        yield from self.one_pass(rank, epoch, skip)
        for later_epoch in count(epoch + 1):
            yield from self.one_pass(rank, later_epoch)

    def one_pass(self, rank: int = 0, epoch: int = 0, skip: int = 0) -> Iterator[Step]:
        """One process's steps in one pass. Windows that are skipped whole are not read."""
        random = np.random.default_rng([self.seed, epoch])
        window_count = math.ceil(len(self.runs) / (_RUNS_PER_WINDOW * self.processes))
        windows = np.array_split(random.permutation(len(self.runs)), window_count)
        end = 0
        for window_number, window in enumerate(windows):
            shares = self._shares(window)
            share_sizes = [self.sizes[share] for share in shares]
            plan = self._plan(share_sizes, random)
            start = end
            end = start + len(plan)
            if end <= skip:
                continue
            columns = self.dataset.columns(shares[rank])
            for number in range(max(start, skip), end):
                batches = plan[number - start]
                yield Step(
                    batch=self._collate(columns.take(batches[rank]), epoch, number, rank),
                    epoch=epoch,
                    number=number,
                    ends_pass=window_number == window_count - 1 and number == end - 1,
                    events=sum(len(batch) for batch in batches),
                    weight=self._weight(share_sizes, batches, rank),
                )

    def _shares(self, window: NDArray) -> list[NDArray]:
        """Deal a window's runs out to the processes. Each gets its events in rising order."""
        shares = []
        for process in range(self.processes):
            own_runs = np.sort(window[process :: self.processes])
            shares.append(np.concatenate([self.runs[run] for run in own_runs]))
        return shares

    def _plan(self, share_sizes: list[NDArray], random: np.random.Generator) -> list[list[NDArray]]:
        """For each step, each process's batch, as positions in its share. None is ever empty."""
        orders = []
        costs = []
        wanted_steps = []
        for sizes in share_sizes:
            if self.batch_events is None:
                # Sorted by size, but only roughly, so that each pass has other batches.
                order = np.argsort(sizes * random.uniform(0.8, 1.2, len(sizes)), kind="stable")
                costs.append(sizes[order])
                wanted_steps.append(len(cut_into_runs(sizes[order], self.batch_hits)))
            else:
                order = random.permutation(len(sizes))
                costs.append(np.ones(len(sizes)))
                wanted_steps.append(math.ceil(len(sizes) / self.batch_events))
            orders.append(order)

        fewest_events = min(len(sizes) for sizes in share_sizes)
        steps = min(max(wanted_steps), fewest_events)
        batches_by_process = [
            np.split(order, _even_cuts(cost, steps))
            for order, cost in zip(orders, costs, strict=True)
        ]
        return [[own[step] for own in batches_by_process] for step in random.permutation(steps)]

    def _weight(self, share_sizes: list[NDArray], batches: list[NDArray], rank: int) -> float:
        """The size of one process's batch over the mean of all, in hits or in events."""
        if self.batch_events is None:
            pairs = zip(share_sizes, batches, strict=True)
            batch_sizes = [max(sizes[batch].sum(), 1) for sizes, batch in pairs]
        else:
            batch_sizes = [len(batch) for batch in batches]
        return float(batch_sizes[rank] / np.mean(batch_sizes))

    def _collate(self, columns: HitColumns, epoch: int, number: int, rank: int) -> Batch:
        """A transform's random numbers follow from the batch's place in the run, too."""
        if self.dataset.transform is None:
            return self.dataset.collate(columns)
        entropy = np.random.SeedSequence([self.seed, epoch, number, rank])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(entropy.generate_state(1)[0]))
            return self.dataset.collate(columns)


def _even_cuts(costs: NDArray, parts: int) -> NDArray:
    """Where to cut rows into parts of about equal cost, each of at least one row."""
    running_cost = np.cumsum(costs)
    parts_before = np.arange(1, parts)
    cuts = np.searchsorted(running_cost, running_cost[-1] * parts_before / parts, "right")
    # No part is empty if the rows beyond one per part never fall, and never exceed those to spare.
    spare_rows = np.maximum.accumulate(cuts - parts_before).clip(0, len(costs) - parts)
    return parts_before + spare_rows
