"""Translations for the shower generators.

The cell-by-cell design is `traced_alone`, so its loop has exactly one shower here. The tensors that
an ONNX loop carries keep their shapes, and cannot be changed in place.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_hep.models.generation import cells
from pyg_hep.models.generation.cell_by_cell import drawing, network
from pyg_hep.models.generation.cell_by_cell.drawing import ShowerState
from pyg_hep.translatable import translates


@translates(cells.total_count)
def total_count(counts: Tensor) -> Any:
    """`OneShower` adds a shower that has a cell, so the sum is never zero."""
    total = counts.sum().item()
    torch._check(total > 0)
    return total


@translates(network.sum_of_rows)
def sum_of_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`embedding_bag` would become a loop."""
    return torch.nn.functional.embedding(rows, table).sum(dim=1)


@translates(drawing.empty_hit_maps)
def empty_hit_maps(entries: int, device: torch.device) -> Tensor:
    """ONNX Runtime cannot run every operator on short integers."""
    return torch.zeros(entries, dtype=torch.long, device=device)


@translates(drawing.write)
def write(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy."""
    return table.scatter(0, index, values)


@translates(drawing.restored_state)
def restored_state(carried: tuple[Tensor, ...]) -> ShowerState:
    """The shower's number is the constant 0, which spares each step its index arithmetic."""
    return ShowerState(torch.zeros(1, dtype=torch.long), *carried[1:])


@translates(drawing.without_ended)
def without_ended(state: ShowerState, has_cell: Tensor) -> tuple[ShowerState, Tensor]:
    """The one shower stays, since the loop stops when it ends."""
    return state, has_cell.squeeze(0)
