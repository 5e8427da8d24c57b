"""Runs batches side by side, on a thread each."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch

__all__ = ["map_in_threads"]


@contextmanager
def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Iterator[Result]]:
    """Give the results in order, holding only one more than there are threads.

    Torch uses one thread for each, so the number of threads cannot change a result.
    """
    if threads <= 1:
        yield map(function, items)
        return
    previous = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))

    def in_order() -> Iterator[Result]:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    try:
        yield in_order()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(previous)
