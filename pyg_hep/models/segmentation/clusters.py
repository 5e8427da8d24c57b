"""Groups of hits within one view, and how two of them lie to each other."""

from typing import NamedTuple

from torch import Tensor

from pyg_hep.models.segmentation.points import Points
from pyg_hep.ops.formula import Columns, formula, pair_features, row_features
from pyg_hep.ops.outlines import Outline, outlines

__all__ = ["CLUSTER_CHANNELS", "PAIR_CHANNELS", "Clusters"]

CLUSTER_CHANNELS = 8
PAIR_CHANNELS = 16


class Clusters(NamedTuple):
    """One row per cluster. Lengths are in pixels, and values in units of a typical hit."""

    centres: Points
    table: Tensor
    """Its columns are those of an `Outline`."""

    @classmethod
    def of(cls, hits: Points, value: Tensor, index: Tensor, count: int) -> Clusters:
        """Describe the `count` clusters that `index` puts the hits in."""
        table = outlines(hits.pos, value, index, count)
        group = index.new_zeros(count).scatter(0, index, hits.group)
        return cls(hits.at(table[:, :2], group), table)

    def column(self, name: str) -> Tensor:
        """One field of the `Outline`, (K,)."""
        return self.table.select(1, Outline._fields.index(name))

    def point(self, name: str) -> Tensor:
        """The `lowest` or `highest` corner of each, or its axis's `start` or `end`, (K, 2)."""
        return self.table.narrow(1, Outline._fields.index(f"{name}_x"), 2)

    def shapes(self) -> Tensor:
        """(K, CLUSTER_CHANNELS), all of order one."""
        return row_features(_shape, self.table)

    def relations(self, pairs: Tensor) -> Tensor:
        """(E, PAIR_CHANNELS). Between views, only the shared axis and the value can be compared."""
        return pair_features(_relations, self.centres.with_view(self.table), pairs)


@formula
def _shape(columns: Columns) -> Columns:
    own = Outline(*columns)
    return (
        own.size.log() - 1,
        (own.value + 0.1).log() - 1,
        2 * own.elongation - 1,
        2 * own.elongation * (own.cos * own.cos - own.sin * own.sin),
        4 * own.elongation * own.cos * own.sin,
        (own.highest_x - own.lowest_x).log1p() - 1,
        (own.highest_y - own.lowest_y).log1p() - 1,
        (own.highest_depth - own.lowest_depth).log1p() - 1,
    )


@formula
def _relations(first: Columns, second: Columns) -> Columns:
    """Here x is the shared axis, and y the view's own."""
    a = Outline(*first[:-1])
    b = Outline(*second[:-1])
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
    same_view = 1 - (first[-1] - second[-1]).abs().sign()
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
def _to_nearer_end(x: Tensor, y: Tensor, other: Outline) -> Tensor:
    """The squared distance from a point."""
    to_start = (x - other.start_x).square() + (y - other.start_y).square()
    return to_start.minimum((x - other.end_x).square() + (y - other.end_y).square())


@formula
def _signed_log(length: Tensor) -> Tensor:
    return length.sign() * length.abs().log1p()
