"""What a shower remembers of each place across the beam: the last cell that was hit there.

A table has a row for each x. Its first half has a place for each y, which a hit there marks. Its
second half has another, which a hit beside it marks. A last row does the same for whole columns.
A margin surrounds the grid, and x and y count from its edge.

A mark is the hit's layer and its kind, which is its energy in eight steps and whether it carried
on from the two layers before. Read in a later layer, a mark becomes a code: its age and its kind.
A column's kind is instead how much of it is hit in that layer, and how much that was hit in the
layer before has not carried on yet. Nothing has to decay, so a cell costs the same on any grid.
"""

import torch
from torch import Tensor, nn

from pyg_hep import ops

__all__ = ["CLASSES", "CODES", "MARGIN", "PATCH_CHANNELS", "TAKEN", "TALLIES", "Marks"]

_AGES, _STEPS = 11, 8
_KINDS = 2 * _STEPS
# A column's load is `pending * _FULL + hit`, in which a cell weighs 1 to 3.
_FULL, _MOST_PENDING = 64, 5

MARGIN = 2
"""A patch reaches this far."""
CODES = 2 * _AGES * _KINDS
"""Those of hits beside a place come after those of hits on it."""
CLASSES = 2 * 20
"""Codes are grouped into these, to weigh a candidate cell by."""
TAKEN = slice(0, 4)
"""The classes of a cell that is hit in this very layer."""
TALLIES = 8
"""Cells are counted by the class that they have one layer later."""
PATCH_CHANNELS = 3 * (2 * MARGIN + 1) ** 2


class Marks(nn.Module):
    """Where a table is read and written, and what its codes mean. It has no weights."""

    patch_of_x: Tensor
    of_x: Tensor
    of_y: Tensor
    of_bin: Tensor
    signs: Tensor
    floors: Tensor
    classes: Tensor
    pixels: Tensor
    tallies: Tensor
    loads: Tensor
    column_kinds: Tensor
    column_classes: Tensor

    def __init__(self, nx: int, ny: int, energy_bins: int) -> None:
        super().__init__()
        self.side = side = max(nx, ny) + 2 * MARGIN
        self.width, self.column_row = width, last = 2 * side, nx + 2 * MARGIN
        self.size = (last + 1) * width
        near, along = torch.arange(-MARGIN, MARGIN + 1), torch.arange(side).unsqueeze(1)
        around, columns = [side + step for step in (-1, 1, -width, width)], [side - 1, side + 1, 0]
        first = torch.tensor([0, *around, *(last * width + place for place in columns)])
        beside = torch.tensor([0, 1, 1, 1, 1, 1, 1]) * (CODES // 2)
        step = torch.arange(energy_bins).unsqueeze(1) * _STEPS // energy_bins
        tables = {
            "patch_of_x": along * width + (width * near.unsqueeze(1) + near).flatten(),
            "of_x": first + along * torch.tensor([width] * 5 + [1] * 3),
            "of_y": along * torch.tensor([1] * 5 + [0] * 3),
            "of_bin": (_AGES - 1) * _KINDS + 2 * step + beside,
            "signs": torch.tensor([[1.0], [-1.0]]),
            "floors": (torch.arange(width) // side * (CODES // 2)).short(),
            **_meanings(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def places(self, x: Tensor, y: Tensor) -> Tensor:
        """The places (N, 8) that hits mark. The first is a hit's own, the last its column's."""
        return self.of_x.index_select(0, x) + self.of_y.index_select(0, y)

    def patch(self, x: Tensor, y: Tensor) -> Tensor:
        """The places of the square around each cell."""
        return self.patch_of_x.index_select(0, x) + y.unsqueeze(1)

    def clock(self, layer: Tensor) -> Tensor:
        """What layers (N,) add to a mark that is written, and take from one that is read."""
        return (layer * _KINDS).unsqueeze(1)

    def marks(self, clock: Tensor, energy_bin: Tensor, own_code: Tensor) -> Tensor:
        """What hits write to all but their last place. `own_code` (N, 1) is what they found."""
        carried_on = own_code >= (_AGES - 3) * _KINDS
        return self.of_bin.index_select(0, energy_bin) + (clock + carried_on)

    def column_mark(self, marks: Tensor, clock: Tensor, own_code: Tensor, row: Tensor) -> Tensor:
        """What hits write to their last place. `row` holds the codes that their columns had."""
        codes = torch.cat([row[:, : self.side].long(), marks[:, :1] - clock], dim=1)
        load = ops.look_up(self.loads, codes).sum(dim=1, keepdim=True)
        load = (load - ops.look_up(self.loads, own_code.long())).clamp(
            max=len(self.column_kinds) - 1
        )
        return ops.look_up(self.column_kinds, load) + clock

    def tallied(self, marks: Tensor, clock: Tensor, own_code: Tensor) -> Tensor:
        """What hits add to the tallies (N, 2 * TALLIES) of their layer's cells, and of the last
        layer's that have not carried on yet. Those tell whether a layer is finished.
        """
        codes = torch.cat([marks[:, :1] - (clock + _KINDS), own_code.long()], dim=1)
        return (nn.functional.embedding(codes, self.tallies) * self.signs).flatten(1)

    def codes(self, marks: Tensor, clock: Tensor, whole_row: bool = False) -> Tensor:
        """The codes of marks (N, K) that hits left on their own places, or of a whole row."""
        codes = marks - clock.to(marks.dtype)
        return codes.maximum(self.floors.to(marks.dtype)) if whole_row else codes.clamp(min=0)


def _meanings() -> dict[str, Tensor]:
    """Tables by code: classes, three channels for a patch, tallies and loads. One is by load."""
    code = torch.arange(CODES // 2)
    age, step, carried_on = _AGES - 1 - code // _KINDS, code % _KINDS // 2, code % 2
    level = torch.bucketize(step, torch.tensor([1, 2, 4]))
    pending = code % _KINDS // 4
    hit = code % 4

    def by_age(now: Tensor, strength: Tensor, flag: Tensor) -> Tensor:
        classes = (18 + (age == _AGES - 1)).where(age >= 5, 16 + flag)
        classes = classes.where(age > 2, 12 + 2 * (strength > 1) + flag)
        return classes.where(age > 1, 4 + 2 * strength + flag).where(age > 0, now)

    classes, weight = by_age(level, level, carried_on), 1 + carried_on + (level > 1)
    recent, energy = 0.7 ** (age - 1.0) * (age > 0) * (age < _AGES - 1), step / 3
    pixels = [(age == 0) * (0.5 + energy), recent * (1 + carried_on), recent * energy * 2]
    load, steps = torch.arange((_MOST_PENDING + 1) * _FULL), torch.tensor([0, 1, 3])
    kinds = 4 * torch.bucketize(load // _FULL, steps) + torch.bucketize(load % _FULL, steps + 1)
    return {
        "classes": torch.cat([classes, classes + CLASSES // 2]),
        "column_classes": torch.cat([by_age(pending, hit, pending > 0), classes + CLASSES // 2]),
        "pixels": torch.stack(pixels, dim=1),
        "tallies": (classes.unsqueeze(1) == 4 + torch.arange(TALLIES)).float(),
        "loads": (weight * ((age == 0) + _FULL * (age == 1))),
        "column_kinds": (_AGES - 1) * _KINDS + kinds,
    }
