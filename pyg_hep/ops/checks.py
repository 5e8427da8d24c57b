"""Checks on point sets, made before a kernel could misread them."""

import torch
from torch import Tensor

from pyg_hep.errors import NotFinite
from pyg_hep.translatable import translatable

__all__ = ["all_finite", "assume", "batch_or_zeros", "require_finite"]


@translatable
def assume(fact: bool) -> None:
    """State a fact about sizes that a recorded graph cannot work out. Nothing is checked."""


def batch_or_zeros(batch: Tensor | None, points: Tensor) -> Tensor:
    """The event of each point, as int64. Without `batch`, all points are one event."""
    if batch is None:
        return points.new_zeros(points.shape[0], dtype=torch.long)
    count = points.shape[0]
    shape = batch.shape
    if len(shape) == 1:
        assume(shape[0] == count)
    if len(shape) != 1 or shape[0] != count or batch.is_floating_point():
        raise ValueError(
            f"expected one integer batch entry for each of {count} points, "
            f"got {batch.dtype} of shape {tuple(shape)}"
        )
    return batch if batch.dtype == torch.long else batch.long()


def all_finite(values: Tensor) -> Tensor:
    """Whether all `values` are finite, as a tensor that can wait for the next synchronisation."""
    return (values.detach() * 0).sum() == 0


def require_finite(values: Tensor, batch: Tensor, name: str) -> None:
    """Raise `InputError`, naming the event, if a row of `values` has a NaN or an infinity."""
    if torch.compiler.is_compiling() or bool(all_finite(values)):
        return
    event = int(batch[~values.isfinite().all(dim=1)][0])
    raise NotFinite(f"event {event} of the batch has a NaN or infinite {name}")
