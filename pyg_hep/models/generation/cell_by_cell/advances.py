"""The advance: whether a shower ends, or how many layers its next cell lies behind the last."""

import torch
from torch import Tensor

__all__ = ["END", "IMPOSSIBLE", "SAME_LAYER", "advance_prior"]

END = 0
"""The advance that ends a shower."""
SAME_LAYER = 1
"""The advance that stays in a layer. Each one above it goes a layer further."""
IMPOSSIBLE = -1e4
"""The logit of a class that is never drawn."""


def advance_prior(layers: int) -> Tensor:
    """Logits of each advance from each layer. No cell lies past the last layer, or in layer 0."""
    layers_moved = torch.arange(layers + 2) - SAME_LAYER
    reached = torch.arange(layers + 1).unsqueeze(1) + layers_moved
    is_on_grid = (reached >= 1) & (reached <= layers)
    prior = torch.where(is_on_grid, -3 * layers_moved.clamp(min=1).log(), IMPOSSIBLE)
    prior[:, END] = -4
    return prior
