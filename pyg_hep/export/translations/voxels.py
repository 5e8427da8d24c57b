"""Translations for the `voxels` design. The tensors of an ONNX loop cannot be changed in place."""

from typing import Any

import torch
from torch import Tensor

from pyg_hep.models.generation.voxels import drawing
from pyg_hep.translatable import translates


@translates(drawing.as_size)
def as_size(number: Tensor) -> Any:
    """The loop's columns are tensors here."""
    size = number.item()
    torch._check(size >= 0)
    return size


@translates(drawing.add_at)
def add_at(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy."""
    return table.scatter_add(0, index, values)


@translates(drawing.set_at)
def set_at(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy."""
    return table.scatter(0, index, values)
