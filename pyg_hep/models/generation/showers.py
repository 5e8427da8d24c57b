"""Showers as tensors on a grid, which is what every design trains on and returns."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter

from pyg_hep.geometry import Calorimeter
from pyg_hep.ops.checks import batch_or_zeros
from pyg_hep.schema import CELL

__all__ = ["Cells", "Particles", "repeat_each", "showers_on_grid"]


class Particles(NamedTuple):
    """What starts each shower, (B,): momentum in GeV, and angles in degrees."""

    momentum: Tensor
    theta: Tensor
    phi: Tensor

    def slopes(self) -> Tensor:
        """dx/dz and dy/dz of each particle's line, (B, 2)."""
        phi = self.phi.deg2rad()
        return self.theta.deg2rad().tan().unsqueeze(1) * torch.stack([phi.cos(), phi.sin()], dim=1)


class Cells(NamedTuple):
    """A row a cell, sorted by shower: the shower (N,), grid indices (N, 3) and GeV (N,)."""

    shower: Tensor
    cell: Tensor
    energy: Tensor

    def numpy(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The arguments that `Grid`'s methods take."""
        return self.shower.cpu().numpy(), self.cell.cpu().numpy(), self.energy.cpu().numpy()


def repeat_each(counts: Tensor) -> Tensor:
    """Each index of `counts`, that many times."""
    total: Any = counts.sum().item()
    if torch.compiler.is_exporting():
        torch._check(total > 0)  # `export` adds a shower that has a cell
    return torch.bucketize(torch.arange(total, device=counts.device), counts.cumsum(0), right=True)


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
    return Particles(
        *(values.to(cells.energy) for values in (data.momentum, data.theta, phi))
    ), cells


def _centroid_phi(weighted_pos: Tensor, shower: Tensor, showers: int) -> Tensor:
    x, y, _ = scatter(weighted_pos, shower, dim_size=showers).unbind(1)
    return torch.atan2(y, x).rad2deg()
