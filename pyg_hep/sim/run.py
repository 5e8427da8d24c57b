"""Spreads a simulation over worker processes, in chunks that each have their own random stream."""

import os
import time
from collections import deque
from collections.abc import Generator
from functools import cache
from typing import Any

import numpy as np
from joblib.externals.loky import BrokenProcessPool

from pyg_hep.errors import InputError
from pyg_hep.sim.argon import ArgonSetup
from pyg_hep.sim.calorimeter import CalorimeterSetup
from pyg_hep.sim.data_sets import geant4_environment
from pyg_hep.sim.nova import NovaSetup
from pyg_hep.sim.tungsten import TungstenSetup
from pyg_hep.workers import worker_pool

__all__ = ["Setup", "run_simulation"]

Setup = ArgonSetup | CalorimeterSetup | NovaSetup | TungstenSetup


def run_simulation(
    setup: Setup, events: int, seed: int, jobs: int
) -> Generator[tuple[int, tuple[Any, ...], float]]:
    """For each chunk, in order: its events, the arguments of its writer, and Geant4's seconds.

    Geant4 starts only once in a process, so even one job runs in a worker.
    """
    counts = [min(setup.CHUNK, events - start) for start in range(0, events, setup.CHUNK)]
    waiting: deque[Any] = deque()
    with worker_pool(min(jobs, len(counts)), environment=geant4_environment()) as pool:
        try:
            for number, count in enumerate(counts):
                waiting.append(pool.submit(_simulate_chunk, setup, seed, number, count))
                if len(waiting) > 4 * jobs:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except BrokenProcessPool:
            raise InputError("Geant4 stopped; its own message, if it left one, is above") from None


def _simulate_chunk(
    setup: Setup, seed: int, number: int, count: int
) -> tuple[int, tuple[Any, ...], float]:
    transport = _start(setup)
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    start = time.perf_counter()
    rows = setup.simulate(transport, random, count)
    return count, rows, time.perf_counter() - start


@cache
def _start(setup: Setup) -> Any:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Geant4's banners; its errors go to stderr
    return setup.transport()
