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
_DECAY, _ROUNDS = 0.7, 2


def coupling_logits(
    near: Tensor, weights: Tensor, row: Tensor, showers: int, layers: int
) -> Tensor:
    """What to add to the logits of the near offsets.

    Args:
        near: Each point's probabilities of those offsets, along x and y, (N, 2, side).
        weights: The network's output, (N, COUPLING_CHANNELS).
        row: Each point's `shower * layers + layer`.
        showers: Showers in the batch.
        layers: Layers in the grid.
    """
    near, layer = near.detach(), torch.arange(layers, dtype=near.dtype, device=near.device)
    gap = layer.unsqueeze(1) - layer
    decaying = ((1 - _DECAY) * _DECAY ** (gap - 1)).where((gap > 0) & (gap < 16), 0)
    kernels, belief = ((gap == 1).to(near.dtype), decaying), near
    for _ in range(_ROUNDS - 1):
        factors = _factors(near, belief, weights.detach(), row, showers, kernels)
        belief = near * factors
        belief = belief / (1 + (belief - near).sum(dim=2, keepdim=True))
    return _factors(near, belief, weights, row, showers, kernels).log()


def _factors(
    near: Tensor,
    belief: Tensor,
    weights: Tensor,
    row: Tensor,
    showers: int,
    kernels: tuple[Tensor, Tensor],
) -> Tensor:
    """F along each axis, averaged over the other, if the other points follow `belief`."""
    layers, side = len(kernels[0]), near.size(2)
    own = (belief[:, 0, :, None] * belief[:, 1, None]).flatten(1)
    expected = ops.segment_sum(own, row, showers * layers)
    maps, terms = expected.clamp(max=1).view(showers, layers, side**2), []
    for kernel in kernels:
        before, after = kernel @ maps, kernel.T @ maps
        terms += [before + after, before * after]
    seen = torch.stack(terms, dim=2).flatten(0, 1).index_select(0, row)
    pull = (2 * weights[:, :4] + 1).clamp(max=10).exp()
    factor = 1 + torch.bmm(pull.unsqueeze(1), seen).squeeze(1)
    others = (expected.index_select(0, row) - own).clamp(0, 1)
    factor = factor * (1 - 0.999 * (2 * weights[:, 4:] + 2).sigmoid() * others)
    change, (x, y) = (factor - 1).view(-1, side, side), near.unbind(1)
    along = (change * y.unsqueeze(1)).sum(dim=2), (change * x.unsqueeze(2)).sum(dim=1)
    return 1 + torch.stack(along, dim=1)
