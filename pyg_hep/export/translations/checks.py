"""A graph cannot check sizes that depend on the data. It can only be told what holds."""

import torch
from torch import Tensor

from pyg_hep.ops import checks, free_cells
from pyg_hep.translatable import translates

__all__: list[str] = []


@translates(checks.assume)
def _assume(fact: bool) -> None:
    torch._check(fact)


@translates(free_cells.checked_groups)
def _checked_groups(group: Tensor, shape: tuple[int, int]) -> Tensor:
    return group
