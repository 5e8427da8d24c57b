"""Starts the other processes of a run, or finds those that `srun` or `torchrun` started."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from joblib.externals.loky import BrokenProcessPool
from lightning.fabric.plugins import ClusterEnvironment
from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from torch.distributed import TCPStore

from pyg_hep.devices import choose_device
from pyg_hep.errors import InputError
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.fabric import OwnProcesses
from pyg_hep.train.loop import RunSetup, fit
from pyg_hep.workers import threads_for, worker_pool

__all__ = ["fit_in_processes", "launched_cluster"]

_HOST = "127.0.0.1"
_MEETING_TIMEOUT = timedelta(minutes=2)
# How long the first process waits to hear why another one failed.
_REPORT_SECONDS = 2


def launched_cluster(config: TrainingConfig) -> ClusterEnvironment | None:
    """The environment of `torchrun` or `srun`, if one of them started the run's processes."""
    by_torchrun = TorchElasticEnvironment.detect()
    with warnings.catch_warnings(action="ignore"):  # Lightning's advice to use srun
        by_srun = SLURMEnvironment.detect()  # which is false in an interactive shell
    started = 1
    if by_torchrun:
        started = int(os.environ.get("WORLD_SIZE", 1))
    elif by_srun:
        started = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))

    if started == 1 and config.nodes == 1:
        return None
    if config.world_size == 1 and not by_torchrun:
        return None  # the tasks of a step may be separate runs
    if started != config.world_size:
        raise InputError(
            f"expected {config.nodes} x {config.processes} processes (--nodes x --processes), "
            f"but srun or torchrun started {started}"
        )
    try:
        cluster = TorchElasticEnvironment() if by_torchrun else SLURMEnvironment(auto_requeue=False)
        cluster.validate_settings(config.processes, config.nodes)
    except (RuntimeError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from None
    return cluster


def fit_in_processes(setup: RunSetup, cluster: ClusterEnvironment | None) -> int:
    """`fit`, in as many processes as the run asks for. Without a cluster, this starts them."""
    processes = setup.config.training.processes
    if cluster is not None:
        with _process_group_closed():
            return fit(setup, cluster)
    if processes == 1:
        return fit(setup, None)

    callers_threads = torch.get_num_threads()
    threads = threads_for(processes)
    torch.set_num_threads(threads)
    try:
        with _process_group_closed(), worker_pool(processes - 1, threads) as pool:
            return _fit_as_first(setup, pool)
    finally:
        torch.set_num_threads(callers_threads)


def _fit_as_first(setup: RunSetup, pool: Any) -> int:
    """The caller is the process of rank 0, and the pool's workers are the others."""
    other_ranks = range(1, setup.config.training.processes)
    others = []
    try:
        # Importing can take minutes on a shared disk. Unpickling `setup` makes each worker do
        # that now, before the meeting's timeout starts.
        for imported in [pool.submit(bool, setup) for _ in other_ranks]:
            imported.result()
        store = TCPStore(_HOST, 0, is_master=True, timeout=_MEETING_TIMEOUT, wait_for_workers=False)
        others = [pool.submit(_fit_as_other, setup, rank, store.port) for rank in other_ranks]
        store.wait([f"ready/{rank}" for rank in other_ranks])
        return _join_and_fit(setup, 0, store)
    except RuntimeError as error:
        # If another process failed, all that this one saw was a closed connection.
        ended = wait(others, _REPORT_SECONDS).done
        raise _likely_cause([error, *(other.exception() for other in ended)]) from None


def _fit_as_other(setup: RunSetup, rank: int, port: int) -> None:
    store = TCPStore(_HOST, port, is_master=False, timeout=_MEETING_TIMEOUT)
    store.set(f"ready/{rank}", "")
    with _process_group_closed():
        _join_and_fit(setup, rank, store)


def _join_and_fit(setup: RunSetup, rank: int, store: TCPStore) -> int:
    settings = setup.config.training
    backend = "nccl" if choose_device(settings.device).type == "cuda" else "gloo"
    torch.distributed.init_process_group(
        backend, store=store, rank=rank, world_size=settings.processes
    )
    return fit(setup, OwnProcesses(rank))


def _likely_cause(errors: list[Any]) -> BaseException:
    for error in errors:
        if isinstance(error, InputError):
            return InputError(str(error))
        if isinstance(error, BrokenProcessPool):
            return InputError(
                "one of the run's processes was killed, perhaps for lack of memory; "
                "--resume goes on from the last checkpoint"
            )
    return errors[0]


@contextmanager
def _process_group_closed() -> Iterator[None]:
    """Leave nothing behind that would mislead a later run in this process."""
    try:
        yield
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
