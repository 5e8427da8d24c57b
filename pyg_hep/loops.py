"""Loops that are plain Python, but can also be recorded as one loop of a graph.

A step takes the state and returns new tensors of the same shapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from pyg_hep.translatable import translatable

__all__ = ["Step", "for_each", "repeat_while"]

Step = Callable[..., Sequence[Tensor]]


@translatable
def repeat_while(going: Callable[..., Tensor], step: Step, *state: Tensor) -> Sequence[Tensor]:
    """Call `step(*state)` for as long as `going(*state)`."""
    while going(*state):
        state = tuple(step(*state))
    return state


@translatable
def for_each(columns: Sequence[Any], step: Step, *state: Tensor) -> Sequence[Tensor]:
    """Call `step(*row, *state)` for each row of `columns`, which are tensors or lists of floats."""
    for row in zip(*columns, strict=True):
        state = tuple(step(*row, *state))
    return state
