"""What a shower remembers of each place across the beam: the last cell that was hit there.

A table has four parts. Two have a place for each (x, y): one is marked by a hit there, the other
by a hit beside it. Two more have a place for each x, and do the same for whole columns.

A mark is the hit's layer and its kind, which is its energy in eight steps and whether it carried
on from the two layers before. Read in a later layer, a mark becomes a code: its age and its kind.
Nothing has to decay, so a cell costs the same on any grid.
"""

import torch
from torch import Tensor, nn

__all__ = ["CLASSES", "CODES", "PATCH_CHANNELS", "TAKEN", "Marks"]

_AGES, _STEPS = 11, 8
_KINDS = 2 * _STEPS
_RADIUS = 2

CODES = 2 * _AGES * _KINDS
"""Those of hits beside a place come after those of hits on it."""
CLASSES = 2 * 20
"""Codes are grouped into these, to weigh a candidate cell by."""
TAKEN = slice(0, 4)
"""The classes of a cell that is hit in this very layer."""
PATCH_CHANNELS = 3 * (2 * _RADIUS + 1) ** 2


class Marks(nn.Module):
    """Where a table is read and written, and what its codes mean. It has no weights.

    Places, layers and cells are all columns, (N, 1). Layers count from 1.
    """

    patch: Tensor
    columns: Tensor
    cells: Tensor
    written: Tensor
    along_x: Tensor
    along_y: Tensor
    beside: Tensor
    classes: Tensor
    pixels: Tensor

    def __init__(self, nx: int, ny: int) -> None:
        super().__init__()
        self.stride = stride = ny + 2 * _RADIUS
        plane, corner, half = (nx + 2 * _RADIUS) * stride, _RADIUS * (stride + 1), CODES // 2
        column, next_column = 2 * plane + 1, 2 * plane + nx + 3
        self.size = 2 * plane + 2 * (nx + 2)
        near, x, y = torch.arange(-_RADIUS, _RADIUS + 1), torch.arange(nx), torch.arange(ny)
        around = [plane + corner + step for step in (-1, 1, -stride, stride)]
        tables = {
            "patch": (corner + stride * near.unsqueeze(1) + near).flatten(),
            "columns": torch.cat([column + x, next_column + x]),
            "cells": torch.cat([corner + y, plane + corner + y]),
            "written": torch.tensor([corner, *around, column, next_column - 1, next_column + 1]),
            "along_x": torch.tensor([stride] * 5 + [1] * 3),
            "along_y": torch.tensor([1] * 5 + [0] * 3),
            "beside": torch.tensor([0, 1, 1, 1, 1, 0, 1, 1]) * half,
            **_meanings(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def places(self, x: Tensor, y: Tensor) -> Tensor:
        """The places that a hit marks, (N, 8). The first is its own."""
        return x * self.along_x + y * self.along_y + self.written

    def marks(self, layer: Tensor, level: Tensor, own_code: Tensor) -> Tensor:
        """What a hit writes there. `level` is its energy, from 0 to under 1."""
        carried_on = own_code >= (_AGES - 3) * _KINDS
        kind = 2 * (level * _STEPS).long() + carried_on
        return (layer * _KINDS + kind) + (self.beside + (_AGES - 1) * _KINDS)

    def codes(self, marks: Tensor, layer: Tensor, beside: bool = False) -> Tensor:
        """The codes of marks that are read in `layer`. With `beside`, the second half are such."""
        codes, count = marks - layer * _KINDS, marks.size(1)
        if not beside:
            return codes.clamp(min=0)
        return codes.maximum(torch.arange(count, device=marks.device) * 2 // count * (CODES // 2))


def _meanings() -> dict[str, Tensor]:
    """The class of each code, and its three channels in a patch."""
    code = torch.arange(CODES // 2)
    age, step, carried_on = _AGES - 1 - code // _KINDS, code % _KINDS // 2, code % 2
    level = torch.bucketize(step, torch.tensor([1, 2, 4]))
    classes = torch.full_like(code, 19)
    for ages, own in (
        (age < _AGES - 1, 18),
        (age < 5, 16 + carried_on),
        (age == 2, 12 + 2 * (level > 1) + carried_on),
        (age == 1, 4 + 2 * level + carried_on),
        (age == 0, level),
    ):
        classes = torch.where(ages, own, classes)
    recent, energy = 0.7 ** (age - 1.0) * (age > 0) * (age < _AGES - 1), step / 3
    pixels = [(age == 0) * (0.5 + energy), recent * (1 + carried_on), recent * energy * 2]
    return {"classes": torch.cat([classes, classes + CLASSES // 2]), "pixels": torch.stack(pixels, 1)}
