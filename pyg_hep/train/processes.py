"""Finds, or starts, the other processes of a run."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from joblib.externals.loky import BrokenProcessPool
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch.distributed import TCPStore

from pyg_hep.devices import choose_device
from pyg_hep.errors import InputError
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.engine import Job, fit
from pyg_hep.workers import threads_for, worker_pool

__all__ = ["fit_in_processes", "launched_cluster"]

_HOST, _MEETING, _REPORT_SECONDS = "127.0.0.1", timedelta(minutes=2), 2


class _OneMachine(LightningEnvironment):
    """Processes that we started ourselves, so Lightning need not run the caller's script again."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def global_rank(self) -> int:
        return self._rank

    def local_rank(self) -> int:
        return self._rank

    def node_rank(self) -> int:
        return 0


def launched_cluster(config: TrainingConfig) -> ClusterEnvironment | None:
    """The environment of `torchrun` or `srun`, if one of them started the run's processes."""
    by_torchrun = TorchElasticEnvironment.detect()
    with warnings.catch_warnings(action="ignore"):  # Lightning's advice to use srun
        by_srun = SLURMEnvironment.detect()  # which is false in an interactive shell
    started = int(os.environ.get("WORLD_SIZE" if by_torchrun else "SLURM_STEP_NUM_TASKS", 1))
    started = started if by_torchrun or by_srun else 1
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


def fit_in_processes(job: Job, cluster: ClusterEnvironment | None) -> int:
    """`fit`, with the caller as the first of the run's processes."""
    count = job.config.training.processes
    if cluster is not None:
        with _process_group():
            return fit(job, cluster)
    if count == 1:
        return fit(job, None)
    previous, threads = torch.get_num_threads(), threads_for(count)
    torch.set_num_threads(threads)
    others = []
    try:
        with _process_group(), worker_pool(count - 1, threads) as pool:
            try:
                # Importing can take minutes on a shared disk, so it comes before the meeting.
                for loaded in [pool.submit(bool, job) for _ in range(1, count)]:
                    loaded.result()
                store = TCPStore(_HOST, 0, None, True, _MEETING, wait_for_workers=False)
                others = [pool.submit(_help, job, rank, store.port) for rank in range(1, count)]
                store.wait([f"ready/{rank}" for rank in range(1, count)])
                return _join(job, 0, store)
            except RuntimeError as error:
                # If another process failed, all that this one saw was a closed connection.
                done = wait(others, _REPORT_SECONDS).done
                raise _cause([error, *(other.exception() for other in done)]) from None
    finally:
        torch.set_num_threads(previous)


def _help(job: Job, rank: int, port: int) -> None:
    store = TCPStore(_HOST, port, None, False, _MEETING)
    store.set(f"ready/{rank}", "")
    with _process_group():
        _join(job, rank, store)


def _join(job: Job, rank: int, store: TCPStore) -> int:
    settings = job.config.training
    backend = "nccl" if choose_device(settings.device).type == "cuda" else "gloo"
    torch.distributed.init_process_group(
        backend, store=store, rank=rank, world_size=settings.processes
    )
    return fit(job, _OneMachine(rank))


def _cause(errors: list[Any]) -> BaseException:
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
def _process_group() -> Iterator[None]:
    """Leave nothing behind that would mislead a later run in this process."""
    try:
        yield
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
