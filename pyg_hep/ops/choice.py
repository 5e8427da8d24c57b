"""Draws from categorical distributions, with the random numbers as an input."""

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, at_least_float32, kernel_op, use_kernel
from pyg_hep.ops.kernels import choice as kernels
from pyg_hep.ops.segments import look_up

__all__ = ["choose", "summed_terms"]


def choose(logits: Tensor, uniform: Tensor) -> Tensor:
    """One class per row of `logits` (N, classes), as (N,), from numbers (N, 1) in [0, 1).

    It inverts the cumulative distribution, so a class with no probability is never drawn.
    """
    logits = at_least_float32(logits)
    if use_kernel(logits):
        return _choose_op(logits, uniform)
    cumulative = logits.softmax(dim=1).cumsum(dim=1)
    return (cumulative <= uniform * kernels.BELOW_ONE).sum(dim=1)


def summed_terms(terms: Tensor, direct: Tensor, codes: Tensor, meaning: Tensor) -> Tensor:
    """Logits (N, classes) that each add up some of their row's `terms` (N, T).

    A class takes the term that `direct` (N, classes) names, and `meaning[code]` for each of its
    `codes` (N, S * classes), which come in S runs.
    """
    terms = at_least_float32(terms)
    if use_kernel(terms) and not terms.requires_grad:
        return _sum_op(terms, direct, codes, meaning)
    classes = direct.size(1)
    runs = codes.size(1) // classes
    named = torch.cat([direct, look_up(meaning, codes.long())], dim=1)
    return terms.gather(1, named).view(-1, 1 + runs, classes).sum(dim=1)


def _choose(logits: Tensor, uniform: Tensor) -> Tensor:
    if logits.dim() != 2 or uniform.shape != (len(logits), 1) or not logits.size(1):
        shapes = f"{tuple(logits.shape)} and {tuple(uniform.shape)}"
        raise ValueError(f"expected logits (N, classes) and numbers (N, 1), got {shapes}")
    probability = logits.softmax(dim=1)
    return torch.from_numpy(kernels.choose(as_array(probability), as_array(uniform)))


def _sum(terms: Tensor, direct: Tensor, codes: Tensor, meaning: Tensor) -> Tensor:
    if not len(terms) == len(direct) == len(codes) or codes.size(1) % direct.size(1):
        raise ValueError(
            "expected a row of choices, and whole runs of codes, for each row of terms"
        )
    return torch.from_numpy(kernels.sum_terms(*map(as_array, (terms, direct, codes, meaning))))


_choose_op = kernel_op("choose", _choose, lambda _, uniform: uniform[:, 0].long())
_sum_op = kernel_op("summed_terms", _sum, lambda terms, direct, *_: terms.new_empty(direct.shape))
