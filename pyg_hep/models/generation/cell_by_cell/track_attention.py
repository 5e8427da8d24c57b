"""Attention over the recent cells, which lets each of them say where its track goes next.

Each recent cell has keys, and the hidden vector gives a query for each of three steps: one cell
back, none, and one cell on. Their product is added to the logit of the column, or of the cell in
the chosen column, that the step leads to.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from pyg_hep.models.generation.cell_by_cell.advances import IMPOSSIBLE
from pyg_hep.models.generation.cell_by_cell.recent_cells import FEATURES
from pyg_hep.ops.backend import as_array, use_eager_kernel
from pyg_hep.ops.kernels.recent_cells import add_scores

__all__ = ["Keys", "TrackAttention"]

_KEY_CHANNELS = 16
_STEPS = (-1, 0, 1)


class Keys(NamedTuple):
    """Of each shower's recent cells. Each field has the shape (N, length, ...)."""

    for_x: Tensor
    for_y: Tensor
    """Before their activation, which needs the chosen column."""
    x: Tensor
    y: Tensor


class TrackAttention(nn.Module):
    """All that it adds starts at zero, so it can be given to a trained network."""

    steps: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.x_key = nn.Linear(FEATURES, _KEY_CHANNELS, bias=False)
        self.y_key = nn.Linear(FEATURES, _KEY_CHANNELS, bias=False)
        self.of_x_step = nn.Parameter(0.3 * torch.randn(len(_STEPS), _KEY_CHANNELS))
        self.x_output = nn.Linear(width, len(_STEPS) * _KEY_CHANNELS)
        self.y_output = nn.Linear(width, len(_STEPS) * _KEY_CHANNELS)
        self.summary = nn.Linear(_KEY_CHANNELS, width, bias=False)
        self.parent = nn.Linear(FEATURES, width, bias=False)
        for layer in self.x_output, self.y_output, self.summary, self.parent:
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.register_buffer("steps", torch.tensor(_STEPS), persistent=False)

    def keys(self, rows: Tensor) -> Keys:
        """From the rows of `RecentCells`."""
        features, x, y = rows.split([FEATURES, 1, 1], dim=2)
        return Keys(self.x_key(features).relu_(), self.y_key(features), x.long(), y.long())

    def of_all(self, keys: Keys) -> Tensor:
        """What the recent cells together add to the first hidden vector."""
        return self.summary(keys.for_x.sum(dim=1))

    def of_parent(self, parent: Tensor) -> Tensor:
        """What a cell's parent adds to the energy stage."""
        return self.parent(parent[:, :FEATURES])

    def added_to_columns(self, logits: Tensor, hidden: Tensor, keys: Keys) -> Tensor:
        """The logits of x, with what the recent cells say."""
        return self._added(logits, keys.for_x, self.x_output(hidden), keys.x)

    def added_to_cells(self, logits: Tensor, hidden: Tensor, keys: Keys, x: Tensor) -> Tensor:
        """The logits of y in the columns `x` (N, 1). Cells over a step away have no say."""
        by_step = pad(self.of_x_step, (0, 0, 1, 1), value=IMPOSSIBLE)
        step = (x + 2 - keys.x.squeeze(2)).clamp(0, len(by_step) - 1)
        for_y = (keys.for_y + embedding(step, by_step)).relu_()
        return self._added(logits, for_y, self.y_output(hidden), keys.y)

    def _added(self, logits: Tensor, keys: Tensor, queries: Tensor, start: Tensor) -> Tensor:
        """The `logits` that were given are used up."""
        queries = queries.view(-1, _KEY_CHANNELS, len(_STEPS))
        if use_eager_kernel(queries) and not torch.is_grad_enabled():
            array, *others = map(as_array, (logits, keys, queries, start))
            add_scores(array, *others)
            return torch.from_numpy(array)
        scores = torch.bmm(keys, queries)
        # An unused row lies at 0, in the margin, where nothing is drawn.
        reached = (start + self.steps).clamp(min=0)
        return logits.scatter_add(1, reached.flatten(1), scores.flatten(1).to(logits.dtype))
