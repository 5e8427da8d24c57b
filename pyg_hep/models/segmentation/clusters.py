"""Groups of hits within one view, and how two of them lie to each other."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep import ops
from pyg_hep.models.segmentation.points import Points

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
    def of(cls, hits: Points, value: Tensor, index: Tensor, count: int) -> "Clusters":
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
        columns = [self.centres.pos, self.axis, *self.ends(), self.lowest, self.highest]
        columns += [self.value[:, None], self.elongation[:, None], self.centres.view[:, None]]
        table = torch.cat([column.to(self.value) for column in columns], dim=1)
        widths = [column.size(1) for column in columns]
        a, b = (_Side(*table.index_select(0, row).T.contiguous().split(widths)) for row in pairs)

        offset = b.centre - a.centre
        distance = (offset.square().sum(dim=0) + 0.25).sqrt()
        ends = [(p - q).square().sum(dim=0) for p in (a.start, a.end) for q in (b.start, b.end)]
        gaps = (a.lowest - b.highest).maximum(b.lowest - a.highest)
        same_view = (a.view == b.view).to(offset)[0]
        off_a_axis = _cross(a.axis, offset).abs()
        off_b_axis = _cross(b.axis, offset).abs()
        sine_between_axes = _cross(a.axis, b.axis).abs()
        end_to_end = torch.stack(ends).amin(dim=0).log1p() / 2
        # An angle counts only as far as its cluster is a line.
        within_view = [
            torch.ones_like(distance),
            distance.log() - 1,
            end_to_end - 1,
            _signed_log(gaps[1]),
            off_a_axis.log1p() - 1,
            off_b_axis.log1p() - 1,
            a.elongation[0] * (off_a_axis / distance + 0.05).log(),
            b.elongation[0] * (off_b_axis / distance + 0.05).log(),
            (a.elongation * b.elongation)[0] * (sine_between_axes + 0.05).log(),
        ]
        start_shift = a.lowest[0] - b.lowest[0]
        end_shift = a.highest[0] - b.highest[0]
        value_ratio = (a.value[0] + 0.1) / (b.value[0] + 0.1)
        any_views = [
            _signed_log(gaps[0]),
            _signed_log(offset[0]),
            _signed_log(start_shift),
            _signed_log(end_shift),
            start_shift.abs().log1p() - 1,
            end_shift.abs().log1p() - 1,
            2 * value_ratio.log().abs() - 1,
        ]
        return torch.cat([torch.stack(within_view) * same_view, torch.stack(any_views)]).T


class _Side(NamedTuple):
    """One cluster of each pair. Every field is (columns, E), since long rows vectorise."""

    centre: Tensor
    axis: Tensor
    start: Tensor
    end: Tensor
    lowest: Tensor
    highest: Tensor
    value: Tensor
    elongation: Tensor
    view: Tensor


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[0] * second[1] - first[1] * second[0]


def _signed_log(length: Tensor) -> Tensor:
    return length.sign() * length.abs().log1p()
