"""Finds, or starts, the other processes of a run."""

import os
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from pyg_hep.errors import InputError
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.engine import Job, fit
from pyg_hep.workers import threads_for, worker_pool

__all__ = ["fit_in_processes", "launched_cluster"]

_REPORT_SECONDS = 2


class _OneMachine(LightningEnvironment):
    """Processes that we started ourselves, so Lightning need not run the caller's script again."""

    def __init__(self, rank: int, port: int) -> None:
        super().__init__()
        self._rank, self._port = rank, port

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return "127.0.0.1"

    @property
    def main_port(self) -> int:
        return self._port

    def global_rank(self) -> int:
        return self._rank

    def local_rank(self) -> int:
        return self._rank

    def node_rank(self) -> int:
        return 0


def launched_cluster(config: TrainingConfig) -> ClusterEnvironment | None:
    """The environment of `torchrun` or `srun`, if one of them started the run's processes."""
    by_torchrun = TorchElasticEnvironment.detect()
    started = int(os.environ.get("WORLD_SIZE" if by_torchrun else "SLURM_STEP_NUM_TASKS", 1))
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
        return _fit_in_group(job, cluster)
    if count == 1:
        return fit(job, None)
    previous, threads = torch.get_num_threads(), threads_for(count)
    torch.set_num_threads(threads)
    try:
        with _process_group(), worker_pool(count - 1, threads) as pool:
            # The first process would wait for ever for one that cannot even load the job.
            for loaded in [pool.submit(bool, job) for _ in range(1, count)]:
                loaded.result()
            port = LightningEnvironment().main_port
            others = [
                pool.submit(_fit_in_group, job, _OneMachine(rank, port)) for rank in range(1, count)
            ]
            try:
                return fit(job, _OneMachine(0, port))
            except RuntimeError:
                # All that this process saw was a closed connection.
                for other in wait(others, _REPORT_SECONDS).done:
                    if isinstance(cause := other.exception(), InputError):
                        raise InputError(str(cause)) from None
                raise
    finally:
        torch.set_num_threads(previous)


def _fit_in_group(job: Job, cluster: ClusterEnvironment) -> int:
    with _process_group():
        return fit(job, cluster)


@contextmanager
def _process_group() -> Iterator[None]:
    """Leave nothing behind that would mislead a later run in this process."""
    before = {name: os.environ.get(name) for name in ("MASTER_ADDR", "MASTER_PORT")}
    try:
        yield
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        for name in (name for name, value in before.items() if value is None):
            os.environ.pop(name, None)
