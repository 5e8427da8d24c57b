"""Loops that are plain Python, but become one ONNX `Loop` when a model is exported.

A step takes the state and returns new tensors of the same shapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

__all__ = ["for_each", "repeat_while"]

Step = Callable[..., Sequence[Tensor]]


def repeat_while(going: Callable[..., Tensor], step: Step, *state: Tensor) -> Sequence[Tensor]:
    """Call `step(*state)` for as long as `going(*state)`."""
    if torch.compiler.is_exporting():

        def unaliased(*old: Tensor) -> tuple[Tensor, ...]:
            return tuple(tensor.clone() for tensor in step(*old))

        state = tuple(tensor.clone() for tensor in state)
        return torch.while_loop(lambda *now: going(*now).clone(), unaliased, state)
    while going(*state):
        state = tuple(step(*state))
    return state


def for_each(columns: Sequence[Any], step: Step, *state: Tensor) -> Sequence[Tensor]:
    """Call `step(*row, *state)` for each row of `columns`, which are tensors or lists of floats."""
    if not torch.compiler.is_exporting():
        for row in zip(*columns, strict=True):
            state = tuple(step(*row, *state))
        return state
    tables = [c.clone() if isinstance(c, Tensor) else torch.tensor(c) for c in columns]
    rows = len(columns[0])

    def counted(number: Tensor, *old: Tensor) -> tuple[Tensor, ...]:
        return number + 1, *step(*(table.index_select(0, number)[0] for table in tables), *old)

    first = torch.zeros(1, dtype=torch.long)
    return repeat_while(lambda number, *_: number.sum() < rows, counted, first, *state)[1:]
