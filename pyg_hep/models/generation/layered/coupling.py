r"""Lets a point see where the others probably are, cell by cell.

Tracks carry on from layer to layer, and no cell is hit twice. Attention learns such exact
coincidences slowly, so they are built in, as two mean-field rounds on the near offsets. Let
:math:`O_\mp` be the expected hits in the layers before and after a point, and :math:`S_\mp` their
decaying means over further layers. The point's posterior is multiplied by

.. math::
    F = (1 + w_1 (O_- + O_+) + w_2 O_- O_+ + w_3 (S_- + S_+) + w_4 S_- S_+) \,
        (1 - g \, O_\mathrm{others\ in\ its\ layer}),

where the network gives each point its :math:`w > 0` and :math:`0 < g < 1`.
"""

import torch
from torch import Tensor

from pyg_hep import ops

__all__ = ["COUPLING_CHANNELS", "coupling_logits"]

COUPLING_CHANNELS = 5
_DECAY = 0.7
_REACH_LAYERS = 16
_ROUNDS = 2


def coupling_logits(
    near: Tensor, weights: Tensor, shower_layer: Tensor, showers: int, layers: int
) -> Tensor:
    """What to add to the logits of the near offsets.

    Args:
        near: Each point's probabilities of those offsets, along x and y, (N, 2, side).
        weights: The network's output, (N, COUPLING_CHANNELS).
        shower_layer: Each point's `shower * layers + layer`.
        showers: Showers in the batch.
        layers: Layers in the grid.
    """
    near = near.detach()
    layer = torch.arange(layers, dtype=near.dtype, device=near.device)
    gap = layer.unsqueeze(1) - layer
    adjacent = (gap == 1).to(near.dtype)
    decaying = ((1 - _DECAY) * _DECAY ** (gap - 1)).where((gap > 0) & (gap < _REACH_LAYERS), 0)
    layer_weights = (adjacent, decaying)
    belief = near
    for _ in range(_ROUNDS - 1):
        belief = near * _factors(
            near, belief, weights.detach(), shower_layer, showers, layer_weights
        )
        # The far offsets keep their weight, so the total is 1 plus what the near ones gained.
        belief = belief / (1 + (belief - near).sum(dim=2, keepdim=True))
    return _factors(near, belief, weights, shower_layer, showers, layer_weights).log()


def _factors(
    near: Tensor,
    belief: Tensor,
    weights: Tensor,
    shower_layer: Tensor,
    showers: int,
    layer_weights: tuple[Tensor, Tensor],
) -> Tensor:
    """F along each axis, averaged over the other, if the other points follow `belief`."""
    layers = len(layer_weights[0])
    side = near.size(2)
    cell_probability = (belief[:, 0, :, None] * belief[:, 1, None]).flatten(1)
    expected_hits = ops.segment_sum(cell_probability, shower_layer, showers * layers)
    occupancy = expected_hits.clamp(max=1).view(showers, layers, side**2)

    terms = []
    for earlier_layers in layer_weights:
        before = earlier_layers @ occupancy
        after = earlier_layers.T @ occupancy
        terms += [before + after, before * after]
    point_terms = torch.stack(terms, dim=2).flatten(0, 1).index_select(0, shower_layer)
    w = (2 * weights[:, :4] + 1).clamp(max=10).exp()
    attraction = 1 + torch.bmm(w.unsqueeze(1), point_terms).squeeze(1)

    others = (expected_hits.index_select(0, shower_layer) - cell_probability).clamp(0, 1)
    g = 0.999 * (2 * weights[:, 4:] + 2).sigmoid()
    change = (attraction * (1 - g * others) - 1).view(-1, side, side)

    x_probability, y_probability = near.unbind(1)
    along_x = (change * y_probability.unsqueeze(1)).sum(dim=2)
    along_y = (change * x_probability.unsqueeze(2)).sum(dim=1)
    return 1 + torch.stack([along_x, along_y], dim=1)
