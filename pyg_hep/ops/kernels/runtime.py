"""Compiles kernels and spreads them over threads.

Kernels are serial and release the GIL. Numba's own thread pool would not survive a
DataLoader's fork, and would change torch's thread count.
"""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numba
import torch

from pyg_hep.ops.kernels.cache import KernelCache, sources_beside

__all__ = ["kernel", "run_in_threads"]

# Starting a thread costs about as much as this many multiply-adds.
_WORK_PER_THREAD = 4_000_000


def kernel(function: Callable[..., Any], *signature: Any) -> Any:
    """Compile `function` for `signature`, or else for the arguments of each call.

    There is no fastmath, which would hide NaNs.
    """
    # The constants of a closure are compiled in, so each set of them needs a name of its own.
    constants = (_label(cell.cell_contents) for cell in function.__closure__ or ())
    function.__qualname__ = "_".join([function.__qualname__, *constants])
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder can be written, so there is nowhere to cache
        compiled._cache = KernelCache(function)
    if signature and not numba.config.DISABLE_JIT:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


def _label(constant: Any) -> str:
    """A function is compiled in too, so its label changes with its code."""
    if inspect.isfunction(constant):
        return f"{constant.__name__}_{sources_beside(constant)[:16]}"
    return str(constant)


def run_in_threads(function: Callable[..., None], count: int, work: int, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` on ranges that cover `count` independent items."""
    threads = min(torch.get_num_threads(), count, work // _WORK_PER_THREAD)
    if threads <= 1:
        function(0, count, *arguments)
        return
    cuts = [count * thread // threads for thread in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(function, *cuts[t : t + 2], *arguments) for t in range(1, threads)]
        function(0, cuts[1], *arguments)
        for other in others:
            other.result()
