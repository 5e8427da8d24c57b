"""Draws from categorical distributions, with the random numbers as an input."""

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, kernel_op, use_kernel
from pyg_hep.ops.kernels import choice as kernels

__all__ = ["choose", "summed_terms"]


def choose(logits: Tensor, uniform: Tensor) -> Tensor:
    """One class a row of `logits` (N, classes), as (N, 1), from numbers (N, 1) in [0, 1).

    It inverts the cumulative distribution, so a class with no probability is never drawn.
    """
    if use_kernel(logits):
        return _choose_op(logits, uniform)
    cumulative = logits.softmax(dim=1).cumsum(dim=1)
    return (cumulative <= uniform * kernels.BELOW_ONE).sum(dim=1, keepdim=True)


def summed_terms(terms: Tensor, chosen: Tensor) -> Tensor:
    """Logits (N, classes) that each add up some `terms` (N, T), as `chosen` (N, S, classes) says."""
    if use_kernel(terms) and not terms.requires_grad:
        return _sum_op(terms, chosen)
    return terms.gather(1, chosen.flatten(1)).view_as(chosen).sum(dim=1)


def _choose(logits: Tensor, uniform: Tensor) -> Tensor:
    if logits.dim() != 2 or uniform.shape != (len(logits), 1) or not logits.size(1):
        shapes = f"{tuple(logits.shape)} and {tuple(uniform.shape)}"
        raise ValueError(f"expected logits (N, classes) and numbers (N, 1), got {shapes}")
    return torch.from_numpy(kernels.choose(as_array(logits.softmax(dim=1)), as_array(uniform)))


def _sum(terms: Tensor, chosen: Tensor) -> Tensor:
    if len(terms) != len(chosen):
        raise ValueError(f"expected {len(terms)} rows of choices, got {len(chosen)}")
    return torch.from_numpy(kernels.sum_terms(as_array(terms), as_array(chosen)))


_choose_op = kernel_op("choose", _choose, lambda _, uniform: torch.empty_like(uniform, dtype=torch.long))
_sum_op = kernel_op("summed_terms", _sum, lambda terms, chosen: terms.new_empty(chosen[:, 0].shape))
