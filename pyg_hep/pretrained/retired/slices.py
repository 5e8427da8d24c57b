"""Cuts an event that is more crowded than any in training into slices, which are segmented apart.

A piece is a set of touching pixels in one view. A slice is a large piece, the piece in each other
view that best matches its ends along the shared axis, and the small pieces that are nearest.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_hep import ops
from pyg_hep.loops import repeat_while
from pyg_hep.models.segmentation.points import Points
from pyg_hep.ops.checks import assume
from pyg_hep.ops.segments import look_up
from pyg_hep.pretrained.retired.components import connected_components

__all__ = ["Pieces", "Slices", "cut_into_slices"]

_TOUCHING = 1.5
_LARGE_PIECE = 4
_FAR = 1e9


class Pieces(NamedTuple):
    """For each hit: a hit that names its piece, and that piece's size if it is large, or 0."""

    name: Tensor
    size: Tensor

    @classmethod
    def of(cls, hits: Points, edge_index: Tensor) -> Pieces:
        """The graph must hold all pairs of touching pixels."""
        source, target = edge_index.unbind()
        gaps = [look_up(at, source) - look_up(at, target) for at in hits.pos.unbind(1)]
        source = source.where(gaps[0] * gaps[0] + gaps[1] * gaps[1] <= _TOUCHING**2, target)
        name = connected_components(source, target, count := hits.pos.size(0))
        size = look_up(ops.segment_sum(torch.ones_like(hits.pos[:, 0]), name, count), name)
        return cls(name, size * (size >= _LARGE_PIECE))

    def crowding(self, hits: Points) -> Tensor:
        """Each event's large pieces per view, weighed so that one dominant piece gives about 1."""
        columns = torch.stack([self.size.clamp(max=1), self.size], dim=1)
        total, squares = ops.segment_sum(columns, hits.event, hits.num_events).unbind(1)
        return total * total / (squares.clamp(min=1) * len(hits.views))


class Slices(NamedTuple):
    """The hits with each slice as an event, and their graph. `first` is a hit's event's first."""

    hits: Points
    edge_index: Tensor
    first: Tensor

    def renumber(self, prong: Tensor) -> Tensor:
        """Prongs that count from 0 in each slice, counted from 0 in each event."""
        found = prong.new_zeros(self.hits.num_events)
        found = found.scatter_reduce(0, self.hits.event, prong + 1, "amax")
        before = found.cumsum(0) - found
        shift = look_up(before, self.hits.event) - look_up(before, self.first)
        return prong + shift * (prong >= 0)


def cut_into_slices(hits: Points, edge_index: Tensor, most_crowding: float) -> Slices:
    """An event within `most_crowding` stays one slice."""
    pieces = Pieces.of(hits, edge_index)
    crowded = look_up(pieces.crowding(hits), hits.event) > most_crowding
    if not torch.compiler.is_compiling() and not crowded.any():
        return Slices(hits, edge_index, hits.event)
    number = _slice_numbers(hits, pieces, crowded)
    counts = number.new_ones(hits.num_events).scatter_reduce(0, hits.event, number + 1, "amax")
    first = look_up(counts.cumsum(0) - counts, hits.event)
    total: Any = counts.sum().item()
    assume(total > 0)
    source, target = (look_up(number, row) for row in edge_index.unbind())
    within = edge_index.index_select(1, (source == target).nonzero().squeeze(1))
    sliced = replace(hits, group=hits.view * total + first + number, num_events=total)
    return Slices(sliced, within, first)


def _slice_numbers(hits: Points, pieces: Pieces, crowded: Tensor) -> Tensor:
    """One pass forms one slice in every crowded event, around its largest free piece."""
    pos = hits.pos
    event = hits.event
    group = hits.group
    view = hits.view.to(hits.pos.dtype)
    name = pieces.name
    size = pieces.size
    groups = hits.num_groups

    def highest(rows: Tensor, among: Tensor, index: Tensor, count: int = groups) -> Tensor:
        masked = rows.masked_fill(~among.view(-1, *[1] * (rows.dim() - 1)), -_FAR)
        return ops.segment_max(masked, index, count).index_select(0, index)

    def best_piece(among: Tensor, index: Tensor, *merits: Tensor) -> Tensor:
        """Ties go by position, so the order of the hits does not matter."""
        for merit in (*merits, *(-pos).unbind(1)):
            among = among & (merit == highest(merit, among, index))
        return highest(among.to(pos.dtype), among, name, name.size(0)) > 0

    def form_one(free: Tensor, least: Tensor, found: Tensor, number: Tensor) -> tuple[Tensor, ...]:
        sides = torch.cat([pos, -pos], dim=1)
        ends = highest(sides, free, name, name.size(0))[:, ::2]
        seed = highest(ends, best_piece(free, event, size, -view), event)
        overlaps = free & ((ends + seed.flip(1)).amin(dim=1) >= 0)
        taken = best_piece(overlaps, group, -(ends - seed).abs().sum(dim=1), size)
        outside = (sides - highest(sides, taken, group)).clamp(min=0).sum(dim=1)
        distance = outside.masked_fill(taken, -1)
        joins = (seed[:, 0] > -_FAR) & (distance < least)
        return free & ~taken, distance.where(joins, least), number.where(joins, found), number + 1

    start = torch.full_like(size, torch.inf), torch.zeros_like(event), event.new_zeros(())
    return repeat_while(lambda free, *_: free.sum() > 0, form_one, crowded & (size > 0), *start)[2]
