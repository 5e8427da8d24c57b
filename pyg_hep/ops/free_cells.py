"""Rounds points to a grid so that no two share a cell."""

import torch
from torch import Tensor

from pyg_hep.ops.checks import require_finite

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
    if len(group) and int(group.unique(return_counts=True)[1].max()) > shape[0] * shape[1]:
        raise ValueError(f"a group has more points than its {shape[0]} x {shape[1]} cells")
    last = group.new_tensor(shape) - 1
    pos = pos.clamp(min=0).minimum(last)
    home = pos.round().long()
    cell, taken = home.clone(), group[:0]
    waiting, radius = torch.arange(len(pos), device=pos.device), 0
    while len(waiting):
        steps = torch.arange(-radius, radius + 1, device=pos.device)
        options = (home[waiting, None] + torch.cartesian_prod(steps, steps)).clamp(min=0)
        options = options.minimum(last)
        keys = (group[waiting, None] * shape[0] + options[..., 0]) * shape[1] + options[..., 1]
        distance = (options - pos[waiting, None]).square().sum(dim=2)
        distance, choice = distance.masked_fill(torch.isin(keys, taken), torch.inf).min(dim=1)
        hopeful = distance.isfinite().nonzero().squeeze(1)
        wanted, order = keys[hopeful, choice[hopeful]].sort(stable=True)
        first = wanted.diff(prepend=wanted[:1] - 1) != 0
        won = hopeful[order[first]]
        cell[waiting[won]] = options[won, choice[won]]
        taken = torch.cat([taken, wanted[first]])
        waiting = waiting[torch.ones_like(waiting, dtype=torch.bool).index_fill(0, won, False)]
        # Widening only when nobody can move keeps each group's result its own.
        radius += len(won) == 0 or radius == 0
    return cell
