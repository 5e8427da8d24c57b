"""Checks on point sets, made before a kernel could misread them."""

import torch
from torch import Tensor

from pyg_hep.errors import InputError

__all__ = ["batch_or_zeros", "require_finite"]


def batch_or_zeros(batch: Tensor | None, points: Tensor) -> Tensor:
    """The event of each point, as int64. Without `batch`, all points are one event."""
    if batch is None:
        return torch.zeros(points.size(0), dtype=torch.long, device=points.device)
    if batch.shape != points.shape[:1] or batch.is_floating_point():
        raise ValueError(
            f"expected one integer batch entry for each of {points.size(0)} points, "
            f"got {batch.dtype} of shape {tuple(batch.shape)}"
        )
    return batch.long()


def require_finite(values: Tensor, batch: Tensor, name: str) -> None:
    """Raise `InputError`, naming the event, if a row of `values` has a NaN or an infinity."""
    if torch.compiler.is_compiling() or bool((values.detach() * 0).sum() == 0):
        return
    event = int(batch[~values.isfinite().all(dim=1)][0])
    raise InputError(f"event {event} of the batch has a NaN or infinite {name}")
