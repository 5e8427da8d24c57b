"""Worker processes that neither run the caller's script again nor outlive the caller."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from pyg_hep.registry import registered_parts, restore_parts

__all__ = ["threads_for", "worker_pool"]


def threads_for(processes: int) -> int:
    """Torch's threads for each of that many processes: the caller's, if there are cores enough."""
    import torch

    return max(min(torch.get_num_threads(), cpu_count() // processes), 1)


@contextmanager
def worker_pool(
    workers: int, threads: int = 1, environment: dict[str, str] | None = None
) -> Iterator[Any]:
    """An executor whose workers are killed when it is left."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    pool = ProcessPoolExecutor(
        workers,
        initializer=_start,
        initargs=(os.getpid(), registered_parts()),
        env=limits | (environment or {}),
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _start(parent: int, parts: dict[str, Any]) -> None:
    restore_parts(parts)
    _follow(parent)


def _follow(parent: int) -> None:
    """A parent that is killed outright cannot shut its workers down. It alone handles Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
