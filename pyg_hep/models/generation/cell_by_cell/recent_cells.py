r"""A shower's memory of its tracks: its latest cells outside the core, and where they were heading.

A cell outside the core that touches one of these, across the beam, has it as its *parent*. Parents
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
| 1 | 1 until it is chosen as a parent |
| 2 | its x and y, which the network does not see |
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pyg_hep.models.generation.cell_by_cell.advances import END, SAME_LAYER

__all__ = ["FEATURES", "MOVES", "ROW", "Parents", "RecentCells", "staleness_weights"]

MOVES = 2
"""A cell with a parent lies in the same layer as the previous cell, or in the next."""

_DECAYS = (0.0, 0.6, 0.9)
# What brings the parts of u to about 1: the log energy, the offset, the step, whether the parent
# lies in the same layer, and a constant, which measures the chain's length.
_SCALES = (0.5, 0.5, 0.5, 1.5, 1.5, 1.0, 1.0)
_IN_PRESENT_LAYER = len(_DECAYS) * len(_SCALES)
_FRESHNESS = _IN_PRESENT_LAYER + 1
_CHILDLESS = _FRESHNESS + 1
FEATURES = _CHILDLESS + 1
ROW = FEATURES + 2

_CORE_RADIUS = 1.0  # in cells
_OLDEST_PARENT = 2  # in layers before the previous cell
_REACH = 1


class Parents(NamedTuple):
    """What each cell of known showers found among the recent cells."""

    choice: Tensor
    """Its class of the first draw."""
    cell: Tensor
    """The number of its parent, or the number of cells if it has none."""


def staleness_weights() -> Tensor:
    """Weights w (1, ROW) such that `1 + w row` is above 0 just where a row cannot be a parent."""
    return -1.5 * 2**_OLDEST_PARENT * torch.eye(ROW)[_FRESHNESS].unsqueeze(0)


class RecentCells(nn.Module):
    """Keeps the rows: cell by cell for drawing, and all at once for training. It has no weights.

    The first draw of a cell has a class for each advance with no parent, and then `MOVES` classes
    for each row. The tables are by that *choice*.
    """

    advance_of_choice: Tensor
    advance_with_parent: Tensor
    row_of_choice: Tensor
    """One-hot, or zeros for no parent."""
    fading: Tensor
    """The factor on each column, by the number of layers moved."""
    factors_of_choice: Tensor
    inherited: Tensor
    from_inputs: Tensor
    offset_columns: Tensor
    constants: Tensor

    def __init__(self, length: int, layers: int) -> None:
        super().__init__()
        self.length = length
        self.advances = layers + 2
        moves = SAME_LAYER + torch.arange(MOVES)
        advance = torch.cat([torch.arange(self.advances), moves.repeat(length)])
        row = pad(torch.eye(length).repeat_interleave(MOVES, dim=0), (0, 0, self.advances, 0))

        moved = torch.arange(layers + 1)
        fading = torch.ones(layers + 1, ROW)
        fading[:, _IN_PRESENT_LAYER] = moved == 0
        fading[:, _FRESHNESS] = 0.5**moved
        factors = fading[(advance - SAME_LAYER).clamp(min=END)].unsqueeze(1).repeat(1, length, 1)
        factors[:, :, _CHILDLESS] = 1 - row

        decays = torch.tensor(_DECAYS)
        averaged = torch.kron((1 - decays).unsqueeze(0), torch.tensor(_SCALES).diag())
        averaged = pad(averaged, (0, ROW - _IN_PRESENT_LAYER))
        constants = averaged[-1].clone()
        constants[_IN_PRESENT_LAYER:FEATURES] = 1
        inherited = pad(decays.repeat_interleave(len(_SCALES)), (0, ROW - _IN_PRESENT_LAYER))
        from_parent = inherited.diag()
        from_parent[_IN_PRESENT_LAYER] = averaged[-2]
        tables = {
            "advance_of_choice": advance,
            "advance_with_parent": moves.repeat(length),
            "row_of_choice": row.unsqueeze(1),
            "fading": fading,
            "factors_of_choice": factors.flatten(1),
            "inherited": inherited,
            "from_inputs": torch.cat([averaged[:-2], torch.eye(ROW)[FEATURES:], from_parent]),
            "offset_columns": torch.tensor([[0.0], [1.0], [1.0]]),
            "constants": constants,
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def after_choice(self, recent: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        """The rows in the layer that `choice` leads to, and the parent's (N, ROW), or zeros."""
        recent = recent * self.factors_of_choice.index_select(0, choice)
        rows = recent.view(-1, self.length, ROW)
        return recent, torch.bmm(self.row_of_choice.index_select(0, choice), rows).squeeze(1)

    def is_outside_core(self, measured: Tensor) -> Tensor:
        """Which cells are remembered, (N, 1). The network sees the core through the hit map."""
        return (measured * measured) @ self.offset_columns > _CORE_RADIUS**2

    def anchor(self, parent_pos: Tensor, axis_cell: Tensor) -> Tensor:
        """The x and y that a cell is placed from. With the margin, no parent's are 0."""
        return parent_pos.where(parent_pos > 0, axis_cell)

    def after_next_cell(
        self, recent: Tensor, parent: Tensor, measured: Tensor, across: Tensor, anchor: Tensor
    ) -> Tensor:
        """The rows after one more cell. `measured` is its log energy and its offset."""
        row = self._new_row(measured, across, anchor, parent)
        pushed = torch.cat([row, recent[:, :-ROW]], dim=1)
        return pushed.where(self.is_outside_core(measured), recent)

    def find_parents(
        self, shower: Tensor, cell: Tensor, is_kept: Tensor, advance: Tensor
    ) -> tuple[Parents, Tensor]:
        """Each known cell's parent, and the cells that are recent after it, (N, length).

        The parent is the nearest cell that it could have chosen, and the latest of equals. In both
        results, N stands for no cell.
        """
        cells = len(shower)
        number = torch.arange(cells, device=shower.device)
        kept = pad(number[is_kept], (self.length, 0), value=cells)
        place = is_kept.cumsum(0).unsqueeze(1) + self.length - 1
        recent = kept[place - torch.arange(self.length, device=shower.device)]
        padded_shower = pad(shower, (0, 1), value=-1)
        recent = recent.where(padded_shower[recent] == shower.unsqueeze(1), cells)

        before = recent.roll(1, 0)
        gap = cell.unsqueeze(1) - pad(cell, (0, 0, 0, 1))[before]
        moved = (advance - SAME_LAYER).unsqueeze(1)
        distance = gap[:, :, :2].square().sum(dim=2)
        is_possible = (
            (padded_shower[before] == shower.unsqueeze(1))
            & (before < number.unsqueeze(1))
            & (distance <= 2 * _REACH**2)
            & (gap[:, :, 2] - moved <= _OLDEST_PARENT)
            & (moved < MOVES)
            & is_kept.unsqueeze(1)
        )
        row = distance.where(is_possible, 2 * _REACH**2 + 1).argmin(dim=1, keepdim=True)
        has_parent = is_possible.any(dim=1)
        choice = (self.advances + MOVES * row + moved)[:, 0].where(has_parent, advance)
        return Parents(choice, before.gather(1, row)[:, 0].where(has_parent, cells)), recent

    def after_each_cell(
        self, recent: Tensor, parent: Tensor, measured: Tensor, cell: Tensor, anchor: Tensor
    ) -> Tensor:
        """The rows (N, length * ROW) of the cells that `find_parents` gave."""
        cells = len(parent)
        number = torch.arange(cells, device=parent.device)
        layer = pad(cell[:, 2], (0, 1))
        blank_parent = measured.new_zeros(cells, ROW)
        blank_parent[:, _IN_PRESENT_LAYER] = layer[parent] == cell[:, 2]
        own = self._new_row(measured, cell[:, :2].to(measured.dtype), anchor, blank_parent)

        # Each round doubles the stretch of its chain that a cell has added up.
        rows = pad(own, (0, 0, 0, 1))
        ancestor = pad(parent, (0, 1), value=cells)
        inherited = self.inherited
        while (ancestor < cells).any():
            rows = torch.addcmul(rows, rows[ancestor], inherited)
            ancestor = ancestor[ancestor]
            inherited = inherited.square()

        rows = nn.functional.embedding(recent, rows)
        rows *= nn.functional.embedding(cell[:, 2:] - layer[recent], self.fading)
        first_child = torch.full_like(layer, cells).scatter_reduce(0, parent, number, "amin")
        rows[:, :, _CHILDLESS] *= first_child[recent] > number.unsqueeze(1)
        return rows.flatten(1)

    def _new_row(self, measured: Tensor, across: Tensor, anchor: Tensor, parent: Tensor) -> Tensor:
        """The equation above, as one product. A chain's first step is the one from the axis."""
        step = (across - anchor).clamp(-1, 1)
        inputs = torch.cat([measured, step, across, parent], dim=1)
        return torch.addmm(self.constants, inputs, self.from_inputs)
