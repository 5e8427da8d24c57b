"""What the hit map remembers of a hit, as one integer, and what each such integer means.

A hit has one of 16 *kinds*: `2 * energy_step + continues`. The energy step runs from 0 to 7. A hit
*continues* a track if its (x, y) was also hit in one of the two layers before.

The map stores a *record*, which is the hit's kind plus 16 times its layer, plus a constant. Taking
16 times the present layer from a record gives its *code*, `16 * (10 - age) + kind`, where the age
is in layers. Hits older than 10 layers, and entries that were never written, read as code 0. So
nothing in the map has to decay, and a cell costs the same on any grid.

A hit is also recorded for its four neighbours. Those codes are larger by `BESIDE`.

A whole column has a kind too: `4 * pending + filled`, each from 0 to 3. `filled` grades how much
of the column is hit in the record's layer, and `pending` how much was hit in the layer before and
has not continued yet. Both are read from the column's *load*, in which a cell weighs 1 to 3.

The network does not weigh a candidate cell by its code, but by the code's *class*:

| Age | Classes | Told apart by |
|---|---|---|
| 0 | 0 to 3 | four grades of energy |
| 1 | 4 to 11 | four grades of energy, and whether it continues |
| 2 | 12 to 15 | two grades of energy, and whether it continues |
| 3 or 4 | 16 and 17 | whether it continues |
| 5 to 9 | 18 | |
| more, or no hit | 19 | |
"""

from typing import NamedTuple

import torch
from torch import Tensor

__all__ = [
    "BESIDE",
    "CLASSES",
    "CODES",
    "COUNTED_CLASSES",
    "IMAGE_CHANNELS",
    "KINDS",
    "RECENT_CODE",
    "TAKEN_CLASSES",
    "cell_classes",
    "column_classes",
    "column_code_of_load",
    "counted_class",
    "fresh_code_of_energy",
    "image_channels",
    "loads",
]

_OLDEST = 10
_ENERGY_STEPS = 8
_OWN_CLASSES = 20

KINDS = 2 * _ENERGY_STEPS
BESIDE = (_OLDEST + 1) * KINDS
CODES = 2 * BESIDE
RECENT_CODE = (_OLDEST - 2) * KINDS
"""The least code of a hit that is at most two layers old."""
CLASSES = 2 * _OWN_CLASSES
"""The classes of hits beside a cell come after those of hits on it."""
TAKEN_CLASSES = slice(0, 4)
"""The classes of a cell that is already hit in the present layer."""
COUNTED_CLASSES = 8
"""Hits are counted by the class that they have at the age of one layer."""
IMAGE_CHANNELS = 3

_FRESH_CODE = _OLDEST * KINDS  # the least code of age 0
# A column's load is `_PENDING_UNIT * pending weight + filled weight`.
_PENDING_UNIT = 64
_MOST_PENDING_WEIGHT = 5


class _Hits(NamedTuple):
    """The hit that each code below `BESIDE` stands for."""

    age: Tensor
    kind: Tensor
    energy_step: Tensor
    energy_grade: Tensor
    continues: Tensor


def _decoded() -> _Hits:
    code = torch.arange(BESIDE)
    kind = code % KINDS
    energy_step = kind // 2
    return _Hits(
        age=_OLDEST - code // KINDS,
        kind=kind,
        energy_step=energy_step,
        energy_grade=torch.bucketize(energy_step, torch.tensor([1, 2, 4])),
        continues=kind % 2,
    )


def fresh_code_of_energy(energy_bins: int) -> Tensor:
    """For each energy bin: the code of a hit of age 0 that continues no track."""
    energy_step = torch.arange(energy_bins) * _ENERGY_STEPS // energy_bins
    return _FRESH_CODE + 2 * energy_step


def cell_classes() -> Tensor:
    """The class of each of the `CODES`, for a cell."""
    hits = _decoded()
    own = _classes(hits.age, hits.energy_grade, hits.energy_grade, hits.continues)
    return torch.cat([own, own + _OWN_CLASSES])


def column_classes() -> Tensor:
    """The class of each of the `CODES`, for a column. Hits beside it are classed as for a cell."""
    hits = _decoded()
    pending = hits.kind // 4
    filled = hits.kind % 4
    own = _classes(hits.age, fresh_class=pending, grade=filled, flag=pending > 0)
    return torch.cat([own, cell_classes()[BESIDE:]])


def _classes(age: Tensor, fresh_class: Tensor, grade: Tensor, flag: Tensor) -> Tensor:
    """The table in the module's docstring."""
    classes = torch.where(age == _OLDEST, 19, 18)
    classes = torch.where(age <= 4, 16 + flag, classes)
    classes = torch.where(age == 2, 12 + 2 * (grade > 1) + flag, classes)
    classes = torch.where(age == 1, 4 + 2 * grade + flag, classes)
    return torch.where(age == 0, fresh_class, classes)


def counted_class() -> Tensor:
    """For each code of a hit on a cell: its class as one-hot if its age is 1, or else zeros."""
    classes = cell_classes()[:BESIDE].unsqueeze(1)
    return (classes == TAKEN_CLASSES.stop + torch.arange(COUNTED_CLASSES)).float()


def image_channels() -> Tensor:
    """For each code of a hit on a cell: its pixel in an image, (BESIDE, IMAGE_CHANNELS)."""
    hits = _decoded()
    energy = hits.energy_step / 3
    recency = 0.7 ** (hits.age - 1.0) * (hits.age > 0) * (hits.age < _OLDEST)
    in_this_layer = (hits.age == 0) * (0.5 + energy)
    recent_track = recency * (1 + hits.continues)
    recent_energy = recency * energy * 2
    return torch.stack([in_this_layer, recent_track, recent_energy], dim=1)


def loads() -> Tensor:
    """For each code of a hit on a cell: what it adds to its column's load."""
    hits = _decoded()
    weight = 1 + hits.continues + (hits.energy_grade > 1)
    return weight * ((hits.age == 0) + _PENDING_UNIT * (hits.age == 1))


def column_code_of_load() -> Tensor:
    """For each load: the code that its column has at age 0."""
    load = torch.arange((_MOST_PENDING_WEIGHT + 1) * _PENDING_UNIT)
    pending = torch.bucketize(load // _PENDING_UNIT, torch.tensor([0, 1, 3]))
    filled = torch.bucketize(load % _PENDING_UNIT, torch.tensor([1, 2, 4]))
    return _FRESH_CODE + 4 * pending + filled
