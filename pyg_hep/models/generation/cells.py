"""Particles and their showers' cells as tensors, which every design trains on and returns."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter

from pyg_hep.geometry import Calorimeter, Grid
from pyg_hep.io.species import UNKNOWN
from pyg_hep.ops.checks import batch_or_zeros
from pyg_hep.schema import CELL
from pyg_hep.translatable import translatable

__all__ = [
    "Cells",
    "Particles",
    "axis_crossings",
    "pdg_codes",
    "repeat_each",
    "showers_on_grid",
    "total_count",
]


class Particles(NamedTuple):
    """The particle that starts each shower. Each field has the shape (showers,)."""

    momentum: Tensor
    """In GeV."""
    theta: Tensor
    """In degrees from the z axis."""
    phi: Tensor
    """In degrees from the x axis."""

    def slopes(self) -> Tensor:
        """dx/dz and dy/dz of each particle's direction, (showers, 2)."""
        phi = self.phi.deg2rad()
        direction = torch.stack([phi.cos(), phi.sin()], dim=1)
        return self.theta.deg2rad().tan().unsqueeze(1) * direction

    def crossings(self, grid: Grid) -> Tensor:
        """Where each particle's line crosses each layer: x and y in cells, (showers, layers, 2)."""
        return axis_crossings(self.slopes(), grid)


class Cells(NamedTuple):
    """The cells of a batch of showers, one per row, sorted by shower."""

    shower: Tensor
    """The shower's place in the batch, (N,)."""
    cell: Tensor
    """The indices along x and y, and the layer, (N, 3)."""
    energy: Tensor
    """In GeV, (N,)."""

    def numpy(self) -> tuple[Any, Any, Any]:
        """The three fields as arrays, which is how a calorimeter's methods take them."""
        return self.shower.cpu().numpy(), self.cell.cpu().numpy(), self.energy.cpu().numpy()

    def sum_by_layer(self, values: Tensor, showers: int, grid: Grid) -> Tensor:
        """Add up one value per cell within each layer of each shower, to (showers, layers)."""
        layers = grid.shape[2]
        shower_layer = self.shower * layers + self.cell[:, 2]
        return scatter(values, shower_layer, dim_size=showers * layers).view(showers, layers)

    def hits_by_layer(self, showers: int, grid: Grid) -> Tensor:
        """The number of cells in each layer of each shower, (showers, layers)."""
        return self.sum_by_layer(torch.ones_like(self.shower), showers, grid)


def axis_crossings(slopes: Tensor, grid: Grid, first_layer: int = 0) -> Tensor:
    """Where lines from the origin cross each layer: x and y in cells, (lines, layers, 2)."""
    origin = slopes.new_tensor(grid.origin)
    pitch = slopes.new_tensor(grid.pitch)
    layer = torch.arange(first_layer, grid.shape[2], device=slopes.device).unsqueeze(1)
    depth_mm = origin[2] + pitch[2] * layer
    crossing_mm = slopes.unsqueeze(1) * depth_mm
    return (crossing_mm - origin[:2]) / pitch[:2]


def repeat_each(counts: Tensor) -> Tensor:
    """Each index of `counts`, that many times: [2, 0, 1] gives [0, 0, 2]."""
    row = torch.arange(total_count(counts), device=counts.device)
    return torch.bucketize(row, counts.cumsum(0), right=True)


@translatable
def total_count(counts: Tensor) -> Any:
    """The sum of `counts`, as a number that can be a tensor's size."""
    return counts.sum().item()


def showers_on_grid(
    data: HeteroData, grid: Calorimeter, device: torch.device | None = None
) -> tuple[Particles, Cells]:
    """What `grid` reads out for one shower or a batch. Without `phi`, the centroid gives it."""
    store = data[CELL]
    shower = batch_or_zeros(store.get("batch"), store.pos)
    cell = grid.locate(store.pos.cpu().numpy())
    arrays = grid.read_out(shower.cpu().numpy(), cell, store.x[:, 0].cpu().numpy())
    cells = Cells(*(torch.from_numpy(array).to(device) for array in arrays))
    phi = data.phi if "phi" in data else _centroid_phi(store.x * store.pos, shower, len(data.theta))
    particles = Particles(*(values.to(cells.energy) for values in (data.momentum, data.theta, phi)))
    return particles, cells


def pdg_codes(data: HeteroData) -> Tensor:
    """The code of each shower's particle, or `UNKNOWN`."""
    return data.pdg if "pdg" in data else torch.full_like(data.momentum, UNKNOWN, dtype=torch.long)


def _centroid_phi(weighted_pos: Tensor, shower: Tensor, showers: int) -> Tensor:
    centroid = scatter(weighted_pos, shower, dim_size=showers)
    return torch.atan2(centroid[:, 1], centroid[:, 0]).rad2deg()
