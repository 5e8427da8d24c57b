"""Turns the deposits that a design draws into the cells that a detector would report."""

import torch

from pyg_hep import ops
from pyg_hep.geometry import Calorimeter
from pyg_hep.models.generation.cells import Cells

__all__ = ["over_threshold", "read_out"]


def read_out(deposits: Cells, calorimeter: Calorimeter) -> Cells:
    """Add up the deposits in each cell, and drop the cells under threshold.

    The result is in the order of `Binning.cell_numbers`, as the cells of a file are.
    """
    if calorimeter.is_ragged:
        deposits = _in_existing_cells(deposits, calorimeter)
    deposit_number = calorimeter.cell_numbers(deposits.shower, deposits.cell)
    number, cell_of_deposit = deposit_number.unique(return_inverse=True)
    # In float64, so that the order of the deposits does not show in the sum.
    energy = ops.segment_sum(deposits.energy.double(), cell_of_deposit, number.size(0)).float()
    seen = (energy >= calorimeter.threshold).nonzero().squeeze(1)
    shower, *indices = calorimeter.cell_indices(number.index_select(0, seen))
    return Cells(shower, torch.stack(indices, dim=1), energy.index_select(0, seen))


def over_threshold(cells: Cells, calorimeter: Calorimeter) -> Cells:
    """The whole read-out of cells that are distinct and in order already."""
    seen = (cells.energy >= calorimeter.threshold).nonzero().squeeze(1)
    return Cells(*(column.index_select(0, seen) for column in cells))


def _in_existing_cells(deposits: Cells, calorimeter: Calorimeter) -> Cells:
    """A design works in a box, so it may draw a ring or a sector that a layer lacks."""
    ring, sector, layer = deposits.cell.unbind(1)
    rings, sectors = layer.new_tensor(calorimeter.layer_shapes)[layer].unbind(1)
    cell = torch.stack([ring.minimum(rings - 1), sector % sectors, layer], dim=1)
    return deposits._replace(cell=cell)
