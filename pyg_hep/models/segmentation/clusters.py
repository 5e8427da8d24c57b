"""Groups of hits within one view, and how two of them lie to each other."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep import ops
from pyg_hep.models.segmentation.points import Points
from pyg_hep.ops.formula import Columns, formula, pair_features

__all__ = ["CLUSTER_CHANNELS", "PAIR_CHANNELS", "Clusters"]

CLUSTER_CHANNELS = 8
PAIR_CHANNELS = 16


class Clusters(NamedTuple):
    """One row per cluster. Lengths are in pixels."""

    centres: Points
    size: Tensor
    """Its number of hits."""
    value: Tensor
    """Summed, in units of a typical hit."""
    axis: Tensor
    """A unit vector along its principal axis, (K, 2)."""
    elongation: Tensor
    """From 0 for a point or a disc, to 1 for a long line."""
    lowest: Tensor
    """The least of its hits' two coordinates, and of their place along its axis, (K, 3)."""
    highest: Tensor

    @classmethod
    def of(cls, hits: Points, value: Tensor, index: Tensor, count: int) -> Clusters:
        """Describe the `count` clusters that `index` puts the hits in."""
        centre = ops.segment_mean(hits.pos, index, count)
        along, across = (hits.pos - centre.index_select(0, index)).unbind(1)
        terms = [torch.ones_like(along), value, along * along, across * across, along * across]
        sums = ops.segment_sum(torch.stack(terms, 1), index, count)
        size, value, along_squares, across_squares, products = sums.unbind(1)
        # The principal axis, from the cosine and sine of twice its angle. The small terms give a
        # round cluster an axis that rounding does not decide.
        cos_twice = along_squares - across_squares + 0.013 * size
        sin_twice = 2 * products + 0.007 * size
        anisotropy = (cos_twice.square() + sin_twice.square()).sqrt()
        cos = (0.5 + 0.5 * cos_twice / anisotropy).clamp(0, 1).sqrt()
        sin = (0.5 - 0.5 * cos_twice / anisotropy).clamp(0, 1).sqrt() * sin_twice.sign()
        depth = along * ops.look_up(cos, index) + across * ops.look_up(sin, index)
        places = torch.cat([hits.pos, depth.unsqueeze(1)], dim=1)
        ends = ops.segment_max(torch.cat([-places, places], dim=1), index, count)
        group = index.new_zeros(count).scatter(0, index, hits.group)
        return cls(
            replace(hits, pos=centre, group=group),
            size,
            value,
            torch.stack([cos, sin], dim=1),
            anisotropy / (along_squares + across_squares + 0.3 * size),
            -ends[:, :3],
            ends[:, 3:],
        )

    def ends(self) -> tuple[Tensor, Tensor]:
        """Both ends of each cluster's axis, each (K, 2)."""
        centre = self.centres.pos
        return centre + self.axis * self.lowest[:, 2:], centre + self.axis * self.highest[:, 2:]

    def shapes(self) -> Tensor:
        """(K, CLUSTER_CHANNELS), all of order one."""
        cos, sin = self.axis.unbind(1)
        extents = (self.highest - self.lowest).log1p() - 1
        features = [
            self.size.log() - 1,
            (self.value + 0.1).log() - 1,
            2 * self.elongation - 1,
            2 * self.elongation * (cos * cos - sin * sin),
            4 * self.elongation * cos * sin,
        ]
        return torch.cat([torch.stack(features, dim=1), extents], dim=1)

    def relations(self, pairs: Tensor) -> Tensor:
        """(E, PAIR_CHANNELS). Between views, only the shared axis and the value can be compared."""
        columns = [self.centres.pos, self.axis, *self.ends(), self.lowest[:, :2]]
        columns += [self.highest[:, :2], self.value, self.elongation, self.centres.view]
        table = torch.column_stack([column.to(self.value) for column in columns])
        return pair_features(_relations, table, pairs)


class _Side(NamedTuple):
    """One cluster of each pair. Here x is the shared axis, and y the view's own."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    start_x: Tensor
    start_y: Tensor
    end_x: Tensor
    end_y: Tensor
    lowest_x: Tensor
    lowest_y: Tensor
    highest_x: Tensor
    highest_y: Tensor
    value: Tensor
    elongation: Tensor
    view_number: Tensor


@formula
def _relations(first: Columns, second: Columns) -> Columns:
    a = _Side(*first)
    b = _Side(*second)
    along = b.x - a.x
    across = b.y - a.y
    distance = (along.square() + across.square() + 0.25).sqrt()
    squared_gap = _to_nearer_end(a.start_x, a.start_y, b).minimum(
        _to_nearer_end(a.end_x, a.end_y, b)
    )
    gap_along = (a.lowest_x - b.highest_x).maximum(b.lowest_x - a.highest_x)
    gap_across = (a.lowest_y - b.highest_y).maximum(b.lowest_y - a.highest_y)
    off_a_axis = (a.cos * across - a.sin * along).abs()
    off_b_axis = (b.cos * across - b.sin * along).abs()
    sine_between_axes = (a.cos * b.sin - a.sin * b.cos).abs()
    start_shift = a.lowest_x - b.lowest_x
    end_shift = a.highest_x - b.highest_x
    value_ratio = (a.value + 0.1) / (b.value + 0.1)
    same_view = 1 - (a.view_number - b.view_number).abs().sign()
    return (
        same_view,
        same_view * (distance.log() - 1),
        same_view * (squared_gap.log1p() / 2 - 1),
        same_view * _signed_log(gap_across),
        same_view * (off_a_axis.log1p() - 1),
        same_view * (off_b_axis.log1p() - 1),
        # An angle counts only as far as its cluster is a line.
        same_view * a.elongation * (off_a_axis / distance + 0.05).log(),
        same_view * b.elongation * (off_b_axis / distance + 0.05).log(),
        same_view * a.elongation * b.elongation * (sine_between_axes + 0.05).log(),
        _signed_log(gap_along),
        _signed_log(along),
        _signed_log(start_shift),
        _signed_log(end_shift),
        start_shift.abs().log1p() - 1,
        end_shift.abs().log1p() - 1,
        2 * value_ratio.log().abs() - 1,
    )


@formula
def _to_nearer_end(x: Tensor, y: Tensor, other: _Side) -> Tensor:
    """The squared distance from a point."""
    to_start = (x - other.start_x).square() + (y - other.start_y).square()
    return to_start.minimum((x - other.end_x).square() + (y - other.end_y).square())


@formula
def _signed_log(length: Tensor) -> Tensor:
    return length.sign() * length.abs().log1p()
