"""Rounds points to a grid so that no two share a cell."""

from typing import Any

import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops.checks import require_finite
from pyg_hep.ops.segments import stable_order

__all__ = ["snap_to_free_cells"]


def snap_to_free_cells(pos: Tensor, group: Tensor, shape: tuple[int, int]) -> Tensor:
    """Give each point its own cell in its group's plane.

    A point takes the cell that it rounds to, unless an earlier point does. Those left over move
    to the nearest free cell in a square around them, which grows until they find one.

    Args:
        pos: Positions in units of cells, (N, 2).
        group: The plane of each point, (N,). No plane may have more points than cells.
        shape: Cells along each axis.

    Returns:
        Cell indices, (N, 2).
    """
    require_finite(pos, group, "position")
    last, plane = group.new_tensor(shape) - 1, shape[0] * shape[1]
    if not torch.compiler.is_exporting():
        _, group, sizes = group.unique(return_inverse=True, return_counts=True)
        if bool((sizes > plane).any()):
            raise ValueError(f"a group has more points than its {shape[0]} x {shape[1]} cells")
    pos = pos.clamp(min=0).minimum(last.to(pos.dtype))
    home = pos.round().long()

    def place_some(taken: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
        """`taken` is each point's `group * plane + x * shape[1] + y`, or -1 while it waits."""
        waiting = (taken < 0).nonzero().squeeze(1)
        side: Any = (2 * radius + 1).item()
        torch._check(side > 0)
        torch._check(waiting.size(0) > 0)
        square = torch.arange(side * side, device=pos.device)
        steps = torch.stack([square // (2 * radius + 1), square % (2 * radius + 1)], dim=1) - radius
        options = (home[waiting].unsqueeze(1) + steps).clamp(min=0).minimum(last)
        keys = group[waiting].unsqueeze(1) * plane + options[..., 0] * shape[1] + options[..., 1]
        distance = (options - pos[waiting].unsqueeze(1)).square().sum(dim=2)
        distance, choice = distance.masked_fill(torch.isin(keys, taken), torch.inf).min(dim=1)
        wanted = (
            keys.gather(1, choice.unsqueeze(1)).squeeze(1).masked_fill(distance == torch.inf, -1)
        )
        wanted = wanted[order := stable_order(wanted)]
        won = wanted.masked_fill(wanted == torch.cat([wanted[:1] - 1, wanted[:-1]]), -1)
        # Widening only when nobody can move keeps each group's result its own.
        return taken.scatter(0, waiting[order], won), radius + (
            (won.max() < 0) | (radius == 0)
        ).long()

    start = torch.full_like(group, -1), group.new_zeros(())
    taken = repeat_while(lambda taken, _: (taken < 0).sum() > 0, place_some, *start)[0] % plane
    return torch.stack([taken // shape[1], taken % shape[1]], dim=1)
