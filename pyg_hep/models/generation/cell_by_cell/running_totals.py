r"""A summary of a shower so far: cell by cell for drawing, and all at once for training.

The *sums* are learned. Cell j, in layer :math:`l_j`, adds :math:`\exp d_j`, where :math:`d_j` is
part of the network's description of it. In layer l they are

.. math::
    s_\lambda = \sum_j \lambda^{l - l_j} \exp d_j,

for each :math:`\lambda` of `DECAYS`, so they range from this layer alone to the whole shower.

The *counts* are exact. They are this layer's hits by class, the hits of the layer before that have
not continued yet by class, and the shower's energy. They tell whether a layer is finished.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.models.generation.cell_by_cell.hit_codes import COUNTED_CLASSES

__all__ = ["COUNT_CHANNELS", "DECAYS", "RunningTotals", "Totals", "added_counts"]

DECAYS = (0.0, 0.5, 0.85, 1.0)
"""How much of each sum is left after one layer."""
COUNT_CHANNELS = 2 * COUNTED_CLASSES + 1


class Totals(NamedTuple):
    """The totals of a shower up to some cell, or what one cell adds to them."""

    sums: Tensor
    """(N, decays, channels), or (N, channels) for what a cell adds."""
    counts: Tensor


def added_counts(hit_counts: Tensor, log_energy: Tensor, threshold_share: Tensor) -> Tensor:
    """What each cell adds to the counts: `HitMap.count_changes`, and its energy."""
    energy = log_energy.exp() * threshold_share
    return torch.cat([hit_counts, energy], dim=1)


class RunningTotals(nn.Module):
    """Adds cells to the totals. It has no weights. Its tables are by the number of layers moved."""

    decay: Tensor
    count_is_kept: Tensor
    is_next_layer: Tensor
    hits_to_pending: Tensor

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.rows = layers + 1
        moved = torch.arange(self.rows).unsqueeze(1)
        decay = torch.tensor(DECAYS) ** moved
        decay = decay.where(decay > 1e-12, 0)  # denormal numbers are slow
        self.register_buffer("decay", decay.unsqueeze(2), persistent=False)

        # Counts of hits hold within their layer, and the energy always.
        is_energy = torch.arange(COUNT_CHANNELS) == COUNT_CHANNELS - 1
        self.register_buffer("count_is_kept", ((moved == 0) | is_energy).float(), persistent=False)
        # On a move to the very next layer, the finished layer's hits become the pending ones.
        hits_to_pending = torch.zeros(COUNT_CHANNELS, COUNT_CHANNELS)
        hits_to_pending[:COUNTED_CLASSES, COUNTED_CLASSES:-1] = torch.eye(COUNTED_CLASSES)
        self.register_buffer("is_next_layer", (moved == 1).float(), persistent=False)
        self.register_buffer("hits_to_pending", hits_to_pending, persistent=False)

    def after_next_cell(self, before: Totals, added: Totals, layers_moved: Tensor) -> Totals:
        """The totals after one more cell for each shower."""
        decay = self.decay.index_select(0, layers_moved)
        sums = torch.addcmul(added.sums.unsqueeze(1), before.sums, decay)
        return Totals(sums, self._moved_on(before.counts, layers_moved) + added.counts)

    def after_each_cell(self, added: Totals, shower_layer: Tensor, showers: int) -> Totals:
        """The totals after each cell. `shower_layer` is `shower * rows + layer`, and is sorted."""
        summed_channels = added.sums.size(1)
        both = torch.cat(added, dim=1)

        # First within each cell's own layer.
        # One cumulative sum runs through the batch, so it needs float64 to be cut into layers.
        cumulative = nn.functional.pad(both.T.double().cumsum(dim=1), (1, 0))
        first_of_layer = torch.searchsorted(shower_layer, shower_layer)
        at_layer_start = cumulative.index_select(1, first_of_layer)
        since_layer_start = (cumulative[:, 1:] - at_layer_start).T.to(added.sums.dtype)
        own_layer = Totals(*since_layer_start.split([summed_channels, COUNT_CHANNELS], dim=1))

        # Then what the earlier layers hand on.
        by_layer = ops.segment_sum(both, shower_layer, showers * self.rows)
        by_layer = by_layer.view(showers, self.rows, -1)
        widths = [summed_channels, 2 * COUNTED_CLASSES, 1]
        layer_sums, layer_hits, layer_energy = by_layer.split(widths, dim=2)
        layer = torch.arange(self.rows, device=shower_layer.device)
        gap = layer.unsqueeze(1) - layer
        decay = (self.decay[gap.clamp(min=0), :, 0] * (gap > 0).unsqueeze(2)).mT.flatten(0, 1)
        earlier_sums = (decay @ layer_sums).view(showers * self.rows, len(DECAYS), -1)
        final_counts = torch.cat([layer_hits, layer_energy.cumsum(dim=1)], dim=2).flatten(0, 1)
        one_layer = torch.ones_like(shower_layer)
        earlier_counts = self._moved_on(final_counts[shower_layer - 1], one_layer)

        sums = earlier_sums.index_select(0, shower_layer) + own_layer.sums.unsqueeze(1)
        return Totals(sums, (own_layer.counts + earlier_counts).detach())

    def _moved_on(self, counts: Tensor, layers_moved: Tensor) -> Tensor:
        kept = counts * self.count_is_kept.index_select(0, layers_moved)
        handed_on = counts * self.is_next_layer.index_select(0, layers_moved)
        return torch.addmm(kept, handed_on, self.hits_to_pending)
