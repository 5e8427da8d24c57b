"""The shower's axis, which is its particle's straight line, where it crosses each layer."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cell_by_cell.folding import Fold
from pyg_hep.models.generation.cell_by_cell.hit_map import MARGIN
from pyg_hep.models.generation.cells import Particles, axis_crossings

__all__ = ["AXIS_CHANNELS", "ShowerAxis"]

AXIS_CHANNELS = 5
"""The features of an axis, beside those of its particle."""
# A shower's energy has a sharp upper limit, so it is counted in units small enough to see that.
_ENERGY_OF_TYPICAL_SHOWER = 16


class ShowerAxis(NamedTuple):
    """One row for each `shower * (layers + 1) + layer`. x and y include the hit map's margin."""

    features: Tensor
    """The particle, the depth, and where the axis lies within its cell."""
    pos: Tensor
    """x and y in cells, (rows, 2)."""
    nearest: Tensor
    """The cell of the grid that is nearest to the axis, (rows, 2)."""
    threshold_share: Tensor
    """The threshold, in units that follow the particle's momentum, (rows, 1)."""

    @classmethod
    def of(
        cls, particles: Particles, condition: Tensor, fold: Fold, grid: Grid, mean_response: Tensor
    ) -> ShowerAxis:
        """The folded axes. `mean_response` is a typical shower's energy over its momentum."""
        rows = grid.shape[2] + 1
        slopes = fold.vector(particles.slopes()).to(condition.dtype)
        pos = axis_crossings(slopes, grid, first_layer=-1)
        nearest = pos.round().clamp(min=0).minimum(fold.last_cell.to(pos.dtype))

        momentum_and_theta = condition[:, :2]
        direction = fold.vector(condition[:, 2:4])
        species = condition[:, 4:]
        particle = torch.cat([momentum_and_theta, 3 * direction - 2, species], dim=1)
        grid_layer = torch.arange(-1, rows - 1, device=condition.device).unsqueeze(1)
        depth = 4 * grid_layer / rows - 2
        features = [
            particle.unsqueeze(1).expand(-1, rows, -1),
            depth.expand(pos.size(0), -1, -1),
            3 * (pos - nearest).clamp(-2, 2),  # the offset from the cell's centre
            (2 * torch.pi * pos).cos(),  # 1 at a cell's centre, and -1 at its edge
        ]

        threshold_share = grid.threshold / (mean_response * particles.momentum)
        threshold_share = _ENERGY_OF_TYPICAL_SHOWER * threshold_share
        by_shower_and_layer = cls(
            features=torch.cat(features, dim=2),
            pos=pos + MARGIN,
            nearest=nearest + MARGIN,
            threshold_share=threshold_share.view(-1, 1, 1).expand(-1, rows, 1),
        )
        return cls(*(table.flatten(0, 1).clone() for table in by_shower_and_layer))

    def at(self, row: Tensor) -> ShowerAxis:
        """The given rows."""
        return ShowerAxis(*(table.index_select(0, row) for table in self))
