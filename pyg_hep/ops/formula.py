"""Features of nodes or of pairs, from a formula that is written once, for torch and for numba.

A formula takes the columns of each node as a tuple, and returns a tuple of features. It may
use `+`, `-`, `*`, `/`, named tuples, other formulas, and the tensor methods that
`ops.kernels.arithmetic` defines. Torch would start an operator for each of these, while the kernel
takes one pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from numba.extending import register_jitable
from torch import Tensor

from pyg_hep.ops.backend import as_array, use_eager_kernel
from pyg_hep.ops.kernels.formula import pair_kernel, row_kernel

__all__ = ["Columns", "formula", "pair_features", "row_features"]

Columns = tuple[Tensor, ...]

formula: Callable[[Any], Any] = register_jitable
"""Marks a formula, and each function that it calls. They must be in one folder."""


def pair_features(
    function: Callable[[Columns, Columns], Columns], table: Tensor, pairs: Tensor
) -> Tensor:
    """The formula's features (E, F), for `pairs` (2, E) of the rows of `table` (N, columns)."""
    if use_eager_kernel(table):
        evaluate = pair_kernel(function, table.size(1))
        return torch.from_numpy(evaluate(as_array(table), as_array(pairs)))
    return _definition(function, *(table.index_select(0, rows) for rows in pairs.unbind()))


def row_features(function: Callable[[Columns], Columns], table: Tensor) -> Tensor:
    """The formula's features (N, F), for each row of `table` (N, columns)."""
    if use_eager_kernel(table):
        return torch.from_numpy(row_kernel(function, table.size(1))(as_array(table)))
    return _definition(function, table)


def _definition(function: Callable[..., Columns], *tables: Tensor) -> Tensor:
    # Arithmetic on long rows vectorises, and on short ones does not.
    features = function(*(table.T.contiguous().unbind() for table in tables))
    return torch.stack(features).T.contiguous()
