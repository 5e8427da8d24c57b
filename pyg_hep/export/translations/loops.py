"""Python's loops as one ONNX `Loop` each."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_hep import loops
from pyg_hep.translatable import translates

__all__: list[str] = []


@translates(loops.repeat_while)
def _repeat_while(
    going: Callable[..., Tensor], step: loops.Step, *state: Tensor
) -> Sequence[Tensor]:
    """`torch.while_loop` refuses tensors that share memory, so each is copied."""

    def condition(*now: Tensor) -> Tensor:
        return going(*now).clone()

    def body(*old: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor.clone() for tensor in step(*old))

    return torch.while_loop(condition, body, tuple(tensor.clone() for tensor in state))


@translates(loops.for_each)
def _for_each(columns: Sequence[Any], step: loops.Step, *state: Tensor) -> Sequence[Tensor]:
    """The row's number goes before the state."""
    tables = [c.clone() if isinstance(c, Tensor) else torch.tensor(c) for c in columns]
    rows = len(columns[0])

    def rows_remain(number: Tensor, *_: Tensor) -> Tensor:
        return number.sum() < rows

    def next_row(number: Tensor, *old: Tensor) -> tuple[Tensor, ...]:
        row = [table.index_select(0, number)[0] for table in tables]
        return number + 1, *step(*row, *old)

    first = torch.zeros(1, dtype=torch.long)
    return _repeat_while(rows_remain, next_row, first, *state)[1:]
