r"""A shower's memory of its tracks: its latest cells outside the core, and where they were heading.

A new cell that touches one of these, across the beam, has the nearest as its *parent*. Parents
chain cells into tracks. Each cell keeps fading averages along its chain,

.. math::
    m_\lambda = \lambda \, m_\lambda^\mathrm{parent} + (1 - \lambda) \, u,

where u holds its energy, its offset from the shower's axis and its step from its parent. So m tells
how long a track is, which way it goes, and whether it is slowing down.

Each recent cell is one row, and the latest comes first. Unused rows are zeros.

| Columns | Meaning |
|---|---|
| 21 | m, for each of three decays |
| 1 | 1 if the cell lies in the present layer |
| 1 | its *freshness*, which halves with each layer |
| 1 | 1 until it becomes a parent |
| 1 | 1 if it is its parent's first child; where a track crosses a boundary, there are two |
| 2 | its x and y, which the network does not see |
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from pyg_hep.ops.backend import as_array, use_eager_kernel
from pyg_hep.ops.kernels import recent_cells as kernels

__all__ = ["FEATURES", "ROW", "Parent", "RecentCells"]

_DECAYS = (0.0, 0.6, 0.9)
# What brings the parts of u to about 1: the log energy, the offset, the step, whether the parent
# lies in the same layer, and a constant, which measures the chain's length.
_SCALES = (0.5, 0.5, 0.5, 1.5, 1.5, 1.0, 1.0)
_IN_PRESENT_LAYER = len(_DECAYS) * len(_SCALES)
_FRESHNESS = _IN_PRESENT_LAYER + 1
_CHILDLESS = _FRESHNESS + 1
_FIRST_CHILD = _CHILDLESS + 1
FEATURES = _FIRST_CHILD + 1
ROW = FEATURES + 2

_CORE_RADIUS = 1.0  # in cells
_LEAST_FRESHNESS = 0.1  # of a parent, which is then at most three layers back
_TOUCHING = 2.5  # above the squared distance of cells that share a corner


class Parent(NamedTuple):
    """What each shower's next cell has found among its recent cells."""

    is_parent: Tensor
    """(N, length), with at most one 1 in a row."""
    row: Tensor
    """The parent's, as seen from the next cell's layer, or zeros."""
    fading: Tensor
    """The factor on each column, on the way to that layer."""


class RecentCells(nn.Module):
    """Keeps the rows: cell by cell for drawing, and all at once for training. It has no weights."""

    fading: Tensor
    """The factor on each column, by the number of layers moved."""
    tie_breaks: Tensor
    is_childless: Tensor
    inherited: Tensor
    from_inputs: Tensor
    offset_columns: Tensor
    constants: Tensor

    def __init__(self, length: int, layers: int) -> None:
        super().__init__()
        self.length = length
        moved = torch.arange(layers + 1)
        fading = torch.ones(layers + 1, ROW)
        fading[:, _IN_PRESENT_LAYER] = moved == 0
        fading[:, _FRESHNESS] = 0.5**moved

        decays = torch.tensor(_DECAYS)
        averaged = torch.kron((1 - decays).unsqueeze(0), torch.tensor(_SCALES).diag())
        averaged = pad(averaged, (0, ROW - _IN_PRESENT_LAYER))
        constants = averaged[-1].clone()
        constants[_IN_PRESENT_LAYER:_FIRST_CHILD] = 1
        inherited = pad(decays.repeat_interleave(len(_SCALES)), (0, ROW - _IN_PRESENT_LAYER))
        from_parent = inherited.diag()
        from_parent[_IN_PRESENT_LAYER] = averaged[-2]
        from_parent[_CHILDLESS, _FIRST_CHILD] = 1
        tables = {
            "fading": fading,
            "tie_breaks": torch.arange(length) / (4 * length),
            "is_childless": torch.eye(ROW)[_CHILDLESS],
            "inherited": inherited,
            "from_inputs": torch.cat([averaged[:-2], torch.eye(ROW)[FEATURES:], from_parent]),
            "offset_columns": torch.tensor([[0.0], [1.0], [1.0]]),
            "constants": constants,
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def parent(self, rows: Tensor, layers_moved: Tensor, across: Tensor) -> Parent:
        """Of the next cell, among `rows` (N, length, ROW)."""
        fading = self.fading.index_select(0, layers_moved)
        if use_eager_kernel(rows):
            arrays = map(as_array, (rows, fading, across))
            found = kernels.find_parents(*arrays, _FRESHNESS, _LEAST_FRESHNESS, _TOUCHING)
            is_parent, row = map(torch.from_numpy, found)
            return Parent(is_parent, row, fading)
        freshness = rows[:, :, _FRESHNESS] * fading[:, _FRESHNESS, None]
        is_parent = self._nearest(rows[:, :, FEATURES:] - across.unsqueeze(1), freshness)
        row = torch.bmm(is_parent.unsqueeze(1), rows).squeeze(1)
        return Parent(is_parent, row * fading, fading)

    def after_next_cell(
        self, rows: Tensor, parent: Parent, new: Tensor, measured: Tensor
    ) -> Tensor:
        """The rows after one more cell, whose own is `new`. Those that were given are used up."""
        is_kept = self._is_outside_core(measured)
        if use_eager_kernel(rows):
            array, *others = map(as_array, (rows, parent.fading, parent.is_parent))
            kernels.push_rows(array, *others, _CHILDLESS, as_array(new), as_array(is_kept))
            return torch.from_numpy(array)
        no_longer_childless = parent.is_parent.unsqueeze(2) * self.is_childless
        rows = rows * (parent.fading.unsqueeze(1) - no_longer_childless)
        pushed = torch.cat([new.unsqueeze(1), rows[:, :-1]], dim=1)
        return pushed.where(is_kept.unsqueeze(2), rows)

    def new_row(
        self, measured: Tensor, across: Tensor, axis_cell: Tensor, parent: Tensor
    ) -> Tensor:
        """The equation above, as one product. A chain's first step is the one from the axis.

        `measured` is the cell's log energy and its offset.
        """
        parent_pos = parent[:, FEATURES:]
        start = parent_pos.where(parent_pos > 0, axis_cell)  # with the margin, no cell lies at 0
        inputs = torch.cat([measured, (across - start).clamp(-1, 1), across, parent], dim=1)
        return torch.addmm(self.constants, inputs, self.from_inputs)

    def after_each_cell(
        self, shower: Tensor, cell: Tensor, measured: Tensor, axis_cell: Tensor
    ) -> Tensor:
        """The rows (N, length, ROW) after each cell of known showers, in the order of drawing.

        In the tables here, the number N stands for no cell.
        """
        cells = len(shower)
        number = torch.arange(cells, device=shower.device)
        recent = self._recent_numbers(shower, self._is_outside_core(measured)[:, 0])
        before = recent.roll(1, 0).where((shower == shower.roll(1)).unsqueeze(1), cells)
        before[:1] = cells
        padded_cell = pad(cell, (0, 0, 0, 1))
        gap = (cell.unsqueeze(1) - padded_cell[before]).to(measured.dtype)
        is_parent = self._nearest(gap[:, :, :2], 0.5 ** gap[:, :, 2] * (before < cells))
        parent = before.where(is_parent > 0, cells).amin(dim=1)
        first_child = parent.new_full((cells + 1,), cells).scatter_reduce(0, parent, number, "amin")

        known_of_parent = measured.new_zeros(cells, ROW)
        known_of_parent[:, _IN_PRESENT_LAYER] = padded_cell[parent, 2] == cell[:, 2]
        known_of_parent[:, _CHILDLESS] = (first_child[parent] == number) & (parent < cells)
        known_of_parent[:, FEATURES:] = padded_cell[parent, :2]
        own = self.new_row(measured, cell[:, :2].to(measured.dtype), axis_cell, known_of_parent)

        # Each round doubles the stretch of its chain that a cell has added up.
        rows = pad(own, (0, 0, 0, 1))
        ancestor = pad(parent, (0, 1), value=cells)
        inherited = self.inherited
        while (ancestor < cells).any():
            rows = torch.addcmul(rows, rows[ancestor], inherited)
            ancestor = ancestor[ancestor]
            inherited = inherited.square()

        rows = embedding(recent, rows) * embedding(
            cell[:, 2:] - padded_cell[recent, 2], self.fading
        )
        rows[:, :, _CHILDLESS] *= first_child[recent] > number.unsqueeze(1)
        return rows

    def _recent_numbers(self, shower: Tensor, is_kept: Tensor) -> Tensor:
        """The cells that are recent after each one, (N, length)."""
        cells = len(shower)
        kept = pad(is_kept.nonzero().squeeze(1), (self.length, 0), value=cells)
        latest = is_kept.cumsum(0).unsqueeze(1) + self.length - 1
        recent = kept[latest - torch.arange(self.length, device=shower.device)]
        return recent.where(pad(shower, (0, 1), value=-1)[recent] == shower.unsqueeze(1), cells)

    def _nearest(self, gap: Tensor, freshness: Tensor) -> Tensor:
        """A 1 for the nearest that touches and is fresh enough, and for the latest of equals."""
        gap_x, gap_y = (gap * gap).unbind(2)
        distance = gap_x + gap_y + self.tie_breaks + _TOUCHING * (freshness < _LEAST_FRESHNESS)
        least = distance.amin(dim=1, keepdim=True).clamp(max=_TOUCHING - 0.1)
        return (distance <= least).to(gap.dtype)

    def _is_outside_core(self, measured: Tensor) -> Tensor:
        """Which cells are remembered, (N, 1). The network sees the core through the hit map."""
        return (measured * measured) @ self.offset_columns > _CORE_RADIUS**2
