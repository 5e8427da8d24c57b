"""Rounds points to a grid so that no two share a cell."""

from typing import Any

import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops.checks import assume, require_finite
from pyg_hep.ops.segments import stable_order
from pyg_hep.translatable import translatable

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
    group = checked_groups(group, shape)
    cells_per_plane = shape[0] * shape[1]
    last_cell = group.new_tensor(shape) - 1
    pos = pos.clamp(min=0).minimum(last_cell.to(pos.dtype))
    home = pos.round().long()

    # A key names one cell of one plane. `taken` has each point's key, or -1 while it waits.
    def any_waiting(taken: Tensor, _radius: Tensor) -> Tensor:
        return (taken < 0).sum() > 0

    def place_some(taken: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
        waiting = (taken < 0).nonzero().squeeze(1)
        assume(waiting.size(0) > 0)
        options = (home[waiting].unsqueeze(1) + _square(radius)).clamp(min=0).minimum(last_cell)
        plane = group[waiting].unsqueeze(1)
        keys = plane * cells_per_plane + options[..., 0] * shape[1] + options[..., 1]

        distance = (options - pos[waiting].unsqueeze(1)).square().sum(dim=2)
        distance, choice = distance.masked_fill(torch.isin(keys, taken), torch.inf).min(dim=1)
        wanted = keys.gather(1, choice.unsqueeze(1)).squeeze(1)
        wanted = wanted.masked_fill(distance == torch.inf, -1)

        # Of the points that want one cell, the first gets it.
        order = stable_order(wanted)
        wanted = wanted[order]
        previous = torch.cat([wanted[:1] - 1, wanted[:-1]])
        won = wanted.masked_fill(wanted == previous, -1)
        # Widening only when nobody can move keeps each group's result its own.
        widen = (won.max() < 0) | (radius == 0)
        return taken.scatter(0, waiting[order], won), radius + widen.long()

    taken = torch.full_like(group, -1)
    radius = group.new_zeros(())
    taken, _ = repeat_while(any_waiting, place_some, taken, radius)
    cell = taken % cells_per_plane
    return torch.stack([cell // shape[1], cell % shape[1]], dim=1)


@translatable
def checked_groups(group: Tensor, shape: tuple[int, int]) -> Tensor:
    """The groups, numbered from 0. One that cannot fit its plane is refused."""
    _, group, sizes = group.unique(return_inverse=True, return_counts=True)
    if bool((sizes > shape[0] * shape[1]).any()):
        raise ValueError(f"a group has more points than its {shape[0]} x {shape[1]} cells")
    return group


def _square(radius: Tensor) -> Tensor:
    """The steps (side * side, 2) from the centre of a square to each of its cells."""
    side = 2 * radius + 1
    length: Any = side.item()
    assume(length > 0)
    cell = torch.arange(length * length, device=radius.device)
    return torch.stack([cell // side, cell % side], dim=1) - radius
