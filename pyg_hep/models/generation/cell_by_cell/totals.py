"""A shower's running totals, cell by cell for sampling and all at once for training.

The sums add up what each cell's description gives, and decay from layer to layer. The tallies are
those of `Marks.tallied`, and then the energy so far.
"""

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.generation.cell_by_cell.marks import TALLIES

__all__ = ["DECAYS", "TALLY_CHANNELS", "Totals"]

DECAYS = (0.0, 0.5, 0.85, 1.0)
"""How much of each sum is left after one layer."""
TALLY_CHANNELS = 2 * TALLIES + 1

# A shower's energy has a sharp upper limit, so its tally is made large enough to see that.
_TYPICAL_SHOWER = 16


class Totals(nn.Module):
    """It has no weights. Its tables have a row for each number of layers advanced."""

    left: Tensor
    kept: Tensor
    is_one: Tensor
    handed_on: Tensor

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.rows = layers + 1
        left = torch.tensor(DECAYS) ** torch.arange(self.rows).unsqueeze(1)
        self.register_buffer("left", left.where(left > 1e-12, 0).unsqueeze(2), persistent=False)
        # Counts hold within their layer, and the energy always. After an advance of just one layer,
        # that layer's cells become those that may carry on.
        advance = torch.arange(self.rows).unsqueeze(1)
        kept = (advance == 0) | (torch.arange(TALLY_CHANNELS) == TALLY_CHANNELS - 1)
        handed_on = torch.zeros(TALLY_CHANNELS, TALLY_CHANNELS)
        handed_on[:TALLIES, TALLIES:-1] = torch.eye(TALLIES)
        for name, table in ("kept", kept), ("is_one", advance == 1), ("handed_on", handed_on):
            self.register_buffer(name, table.float(), persistent=False)

    def tallied(self, counts: Tensor, log_energy: Tensor, worth: Tensor) -> Tensor:
        """What cells add to the tallies."""
        return torch.cat([counts, log_energy.exp() * (_TYPICAL_SHOWER * worth)], dim=1)

    def after_one(
        self, sums: Tensor, tallies: Tensor, moved: Tensor, added: Tensor, tallied: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The totals after one more cell for each shower, which lies `moved` layers on."""
        sums, left = sums.unflatten(1, (len(DECAYS), -1)), self.left.index_select(0, moved)
        sums = torch.addcmul(added.unsqueeze(1), sums, left).flatten(1)
        return sums, self._moved_on(tallies, moved) + tallied

    def after_each(
        self, row: Tensor, showers: int, added: Tensor, tallied: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The totals after each cell. `row` is its `shower * rows + layer`, and is sorted."""
        both, widths = torch.cat([added, tallied], dim=1), [added.size(1), TALLY_CHANNELS]
        # One cumulative sum runs through the batch, so it needs float64 to be cut into layers.
        so_far = nn.functional.pad(both.T.double().cumsum(dim=1), (1, 0))
        start = so_far.index_select(1, torch.searchsorted(row, row))
        sums, tallies = (so_far[:, 1:] - start).T.to(added.dtype).split(widths, dim=1)

        by_layer = ops.segment_sum(both, row, showers * self.rows).view(showers, self.rows, -1)
        layer_sums, counts, energy = by_layer.split([widths[0], 2 * TALLIES, 1], dim=2)
        layer = torch.arange(self.rows, device=row.device)
        gap = layer.unsqueeze(1) - layer
        left = (self.left[gap.clamp(min=0), :, 0] * (gap > 0).unsqueeze(2)).mT.flatten(0, 1)
        carried = (left @ layer_sums).view(showers * self.rows, len(DECAYS), -1)
        before = torch.cat([counts, energy.cumsum(dim=1)], dim=2).flatten(0, 1)[row - 1]
        sums = carried.index_select(0, row) + sums.unsqueeze(1)
        return sums.flatten(1), (tallies + self._moved_on(before, torch.ones_like(row))).detach()

    def _moved_on(self, tallies: Tensor, moved: Tensor) -> Tensor:
        kept, is_one = self.kept.index_select(0, moved), self.is_one.index_select(0, moved)
        return torch.addmm(tallies * kept, tallies * is_one, self.handed_on)
