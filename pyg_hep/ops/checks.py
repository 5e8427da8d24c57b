"""Checks on point sets, made before a kernel could misread them."""

import torch
from torch import Tensor

from pyg_hep.errors import NotFinite

__all__ = ["all_finite", "batch_or_zeros", "require_finite"]


def batch_or_zeros(batch: Tensor | None, points: Tensor) -> Tensor:
    """The event of each point, as int64. Without `batch`, all points are one event."""
    if batch is None:
        return points.new_zeros(points.size(0), dtype=torch.long)
    if torch.compiler.is_exporting():  # a loop's body cannot compare sizes, only be told them
        torch._check(batch.size(0) == points.size(0))
    if batch.dim() != 1 or batch.size(0) != points.size(0) or batch.is_floating_point():
        raise ValueError(
            f"expected one integer batch entry for each of {points.size(0)} points, "
            f"got {batch.dtype} of shape {tuple(batch.shape)}"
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
