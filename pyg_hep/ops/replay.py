"""Replays a sequence of reads and writes of a table, for all its steps at once."""

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, kernel_op, use_kernel
from pyg_hep.ops.kernels import replay as kernels

__all__ = ["replay_reads"]


def replay_reads(reads: Tensor, writes: Tensor, values: Tensor, batch: Tensor, size: int) -> Tensor:
    """What each step reads from its event's table, before it writes to that table itself.

    Args:
        reads: The places that each step reads, (N, R), all below `size`.
        writes: The distinct places that it writes, (N, W).
        values: The integers that it writes there, (N, W).
        batch: The event of each step, in rising order. Its table starts as zeros.
        size: Places in a table.
    """
    replay = _replay_op if use_kernel(reads) else _definition
    return replay(reads, writes, values, batch, size)


def _definition(reads: Tensor, writes: Tensor, values: Tensor, batch: Tensor, size: int) -> Tensor:
    steps = len(batch)
    base = (batch * size * steps + torch.arange(steps, device=batch.device)).unsqueeze(1)
    # Sorted by event, place and step, the write that a read sees is the one just before it.
    written, order = (base + writes * steps).flatten().sort()
    wanted = base + reads * steps
    latest = (torch.searchsorted(written, wanted) - 1).clamp(min=0)
    is_earlier = written[latest] < wanted
    is_same_place = written[latest] // steps == wanted // steps
    return values.flatten()[order][latest] * (is_earlier & is_same_place)


def _replay(reads: Tensor, writes: Tensor, values: Tensor, batch: Tensor, size: int) -> Tensor:
    if not (len(reads) == len(writes) == len(batch) and writes.shape == values.shape):
        raise ValueError("expected a row of reads, writes and values for each step")
    return torch.from_numpy(kernels.replay(*map(as_array, (reads, writes, values, batch)), size))


_replay_op = kernel_op("replay_reads", _replay, lambda reads, *_: torch.empty_like(reads))
