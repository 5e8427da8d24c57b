"""Runs several small layers in one pass over the rows, if no gradient is recorded.

The kernel knows plain linear layers, layer norms, SiLU and GELU. Torch runs anything else.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyg_hep.ops.backend import is_hooked, use_eager_kernel
from pyg_hep.ops.kernels import dense as kernels
from pyg_hep.ops.linear import Linear, empty_table

__all__ = ["Residual", "Rows", "in_turn", "side_by_side"]

# The kernel has one thread. On more rows than this, torch gains from having several.
_MANY_ROWS = 1024


class Rows(NamedTuple):
    """A step that adds `table[index]`."""

    table: Tensor
    index: Tensor  # type: ignore[assignment]


class Residual(NamedTuple):
    """A step that adds what its layers, in turn, make of its input."""

    layers: Sequence[nn.Module]


type Step = nn.Module | Tensor | Rows | Residual


def in_turn(x: Tensor, *steps: Step) -> Tensor:
    """Take the table `x` through each step. A layer is called, and a tensor is added."""
    if _suits_kernel(x):
        try:
            program = _Program(x)
            program.add(steps)
        except _Unsuited:
            pass
        else:
            out = program.output()
            program.run()
            return out
    for step in steps:
        if isinstance(step, Rows):
            x = x + step.table.index_select(0, step.index)
        elif isinstance(step, Residual):
            x = x + in_turn(x, *step.layers)
        else:
            x = step + x if isinstance(step, Tensor) else step(x)
    return x


def side_by_side(x: Tensor, linears: Iterable[nn.Module], shape: Sequence[int]) -> list[Tensor]:
    """Each plain linear layer's output as (N, *shape), or none if the kernel cannot give them."""
    if not _suits_kernel(x):
        return []
    try:
        program = _Program(x)
        start = program.value
        outputs = []
        for linear in linears:
            program.value = start
            program.add_linear(linear)
            outputs.append(program.output(shape))
    except _Unsuited:
        return []
    program.run()
    return outputs


def _suits_kernel(x: Tensor) -> bool:
    if torch.is_grad_enabled() or not use_eager_kernel(x) or torch.is_autocast_enabled("cpu"):
        return False
    return x.ndim == 2 and (x.shape[0] <= _MANY_ROWS or torch.get_num_threads() == 1)


class _Unsuited(Exception):
    """The kernel cannot take a step. Torch then takes it, or says what is wrong with it."""


class _Program:
    """The kernel's steps. It reads memory unchecked, so each tensor must pass `_address`."""

    def __init__(self, x: Tensor) -> None:
        self.rows, width = x.shape
        self.steps: list[int] = []
        self.kept_alive = [x]
        self.tape_length = 0
        self.value = 0, 0
        """The first row and the width on the tape of the latest result."""
        self._add_step(kernels.READ, width, self._address(x, (self.rows, width)))

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, nn.Module):
                self._add_layer(step)
            elif isinstance(step, Rows):
                length = step.table.shape[0]
                table = self._address(step.table, (length, self.value[1]))
                index = self._address(step.index, (self.rows,), torch.long)
                self.steps += kernels.ADD_ROWS, 0, length, *self.value, table, index
            elif isinstance(step, Residual):
                start = self.value
                self.add(step.layers)
                if start[1] != self.value[1]:
                    raise _Unsuited
                self.steps += kernels.ADD_EARLIER, *start, *self.value, 0, 0
            else:
                table = self._address(step, (self.rows, self.value[1]))
                self.steps += kernels.ADD_ROWS, 0, self.rows, *self.value, table, 0

    def add_linear(self, layer: nn.Module) -> None:
        # Reading `_parameters` spares a slow lookup, which counts on one event.
        weight = layer._parameters.get("weight")
        if weight is None or "bias" not in layer._parameters:
            raise _Unsuited
        bias = layer._parameters["bias"]
        width = weight.shape[0]
        shift = 0 if bias is None else self._address(bias, (width,))
        self._add_step(kernels.LINEAR, width, self._address(weight, (width, self.value[1])), shift)

    def output(self, shape: Sequence[int] = ()) -> Tensor:
        """A table that `run` will fill with the latest result."""
        if shape and math.prod(shape) != self.value[1]:
            raise _Unsuited
        out = empty_table(self.kept_alive[0], self.rows, *shape or self.value[1:])
        self.steps += kernels.WRITE, *self.value, *self.value, out.data_ptr(), 0
        return out

    def run(self) -> None:
        kernels.run_program(np.array(self.steps, np.int64), self.rows, self.tape_length)

    def _add_layer(self, layer: nn.Module) -> None:
        width = self.value[1]
        if is_hooked(layer):
            raise _Unsuited
        if type(layer) is Linear:
            self.add_linear(layer)
        elif type(layer) is nn.LayerNorm and layer.eps == kernels.NORM_EPSILON:
            weight = self._address(layer._parameters.get("weight"), (width,))
            bias = self._address(layer._parameters.get("bias"), (width,))
            self._add_step(kernels.NORM, width, weight, bias)
        elif type(layer) is nn.SiLU:
            self._add_step(kernels.SILU, width)
        elif type(layer) is nn.GELU and layer.approximate == "none":
            self._add_step(kernels.GELU, width)
        elif type(layer) is nn.Sequential:
            self.add(layer)
        else:
            raise _Unsuited

    def _add_step(self, kind: int, width: int, one: int = 0, other: int = 0) -> None:
        self.steps += kind, *self.value, self.tape_length, width, one, other
        self.value = self.tape_length, width
        self.tape_length += width

    def _address(
        self, tensor: Any, shape: Sequence[int], dtype: torch.dtype = torch.float32
    ) -> int:
        if type(tensor) not in (nn.Parameter, Tensor) or tensor.layout is not torch.strided:
            raise _Unsuited
        if tensor.dtype is not dtype or tensor.shape != shape or not tensor.is_cpu:
            raise _Unsuited
        if not tensor.is_contiguous():
            tensor = tensor.contiguous()
            self.kept_alive.append(tensor)
        return int(tensor.data_ptr())
