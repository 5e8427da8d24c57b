"""Where a particle crosses each layer."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cell_by_cell.folding import Fold
from pyg_hep.models.generation.cell_by_cell.marks import MARGIN
from pyg_hep.models.generation.showers import Particles

__all__ = ["LINE_CHANNELS", "Line"]

LINE_CHANNELS = 9


class Line(NamedTuple):
    """A row for each `shower * (layers + 1) + layer`. Layer 0 lies before the grid."""

    features: Tensor
    pos: Tensor
    """In cells, from the edge of the margin."""
    x: Tensor
    y: Tensor
    """The nearest cell of the grid."""
    worth: Tensor
    """The threshold over the particle's typical shower, as a column."""

    @classmethod
    def of(
        cls, particles: Particles, condition: Tensor, fold: Fold, grid: Grid, response: Tensor
    ) -> "Line":
        """The folded lines. `response` is a typical shower's energy over its momentum."""
        rows = grid.shape[2] + 1
        origin, pitch = (condition.new_tensor(values) for values in (grid.origin, grid.pitch))
        layer = torch.arange(-1, rows - 1, device=condition.device).unsqueeze(1)
        mm = fold.vector(particles.slopes()).unsqueeze(1) * (origin[2] + pitch[2] * layer)
        pos = (mm - origin[:2]) / pitch[:2]
        cell = pos.round().clamp(min=0).minimum(fold.last.to(pos.dtype))
        particle = torch.cat([condition[:, :2], 3 * fold.vector(condition[:, 2:]) - 2], dim=1)
        features = [
            particle.unsqueeze(1).expand(-1, rows, -1),
            (4 * layer / rows - 2).expand(pos.size(0), -1, -1),
            3 * (pos - cell).clamp(-2, 2),
            (2 * torch.pi * pos).cos(),
        ]
        worth = (
            (grid.threshold / (response * particles.momentum)).view(-1, 1, 1).expand(-1, rows, 1)
        )
        tables = torch.cat(features, dim=2), pos + MARGIN, *(cell.long() + MARGIN).unbind(2), worth
        return cls(*(table.flatten(0, 1).clone() for table in tables))

    def at(self, row: Tensor) -> "Line":
        """The given rows."""
        return Line(*(table.index_select(0, row) for table in self))
