"""Side tasks for training: each hit estimates the size, extent and direction of its prong.

These are what match a prong's two views, and what tell a muon from a pion.
"""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from pyg_hep import ops
from pyg_hep.models.segmentation.points import Points
from pyg_hep.ops.outlines import Outline, outlines
from pyg_hep.schema import NONE

__all__ = ["DIRECTION_CHANNELS", "SHAPE_CHANNELS", "direction_loss", "hit_errors", "shape_loss"]

SHAPE_CHANNELS = 8
DIRECTION_CHANNELS = 8


def shape_loss(estimates: Tensor, prong: Tensor, value: Tensor, hits: Points) -> Tensor:
    """The loss, summed over hits that have a prong. `value` (N, 1) is in typical hits."""
    keys, index = (prong * hits.num_events + hits.event).unique(return_inverse=True)
    prongs = len(keys)
    views = len(hits.views)
    in_view = index * views + hits.view  # the part of the prong that the hit's view sees
    ones = torch.ones_like(value)

    hits_and_value = ops.segment_sum(torch.cat([ones, value.abs()], dim=1), index, prongs)[index]
    count, total = hits_and_value.split(1, dim=1)
    signed = torch.cat([hits.pos[:, :1], -hits.pos[:, :1]], dim=1)
    to_ends = ops.segment_max(signed, index, prongs)[index] - signed
    to_centre = ops.segment_mean(hits.pos, in_view, prongs * views)[in_view] - hits.pos
    share_in_view = ops.segment_sum(ones, in_view, prongs * views)[in_view] / count
    # Each is scaled to be of order one.
    truth = [
        hits_and_value.log1p() - 3,
        (to_ends / 2).log1p() - 1.5,
        (to_centre / 3).asinh(),
        3 * share_in_view - 1.5,
        2 * (total / count + 0.1).log(),
    ]
    return (hit_errors(estimates, torch.cat(truth, dim=1)) * (prong != NONE)).sum()


def direction_loss(estimates: Tensor, prong: Tensor, value: Tensor, hits: Points) -> Tensor:
    """The same for how the prong lies in the hit's own view, and in the next."""
    views = len(hits.views)
    keys, index = (prong * hits.num_events + hits.event).unique(return_inverse=True)
    used, own = (index * views + hits.view).unique(return_inverse=True)
    parts = Outline(*outlines(hits.pos, value.squeeze(1), own, len(used)).unbind(1))
    # Twice the angle of each part's axis, which has no sign, and the logarithm of its length.
    cos = parts.cos
    sin = parts.sin
    orientation = 2 * parts.elongation * torch.stack([cos * cos - sin * sin, 2 * cos * sin])
    length = parts.highest_depth - parts.lowest_depth
    table = value.new_zeros(len(keys) * views, 3)
    table[used] = torch.column_stack([*orientation, length.log1p() / 2])
    along = hits.pos[:, 0] - parts.x[own]
    across = hits.pos[:, 1] - parts.y[own]
    off_axis = (across * cos[own] - along * sin[own]).abs()
    next_view = table[index * views + (hits.view + 1) % views]
    place = [2 * parts.elongation[own] - 1, off_axis.log1p()]
    truth = torch.column_stack([table[used][own], next_view, *place])
    return (hit_errors(estimates, truth) * (prong != NONE)).sum()


def hit_errors(estimates: Tensor, truth: Tensor) -> Tensor:
    """Each hit's mean error, which large misses do not dominate."""
    return smooth_l1_loss(estimates.to(truth), truth, reduction="none", beta=0.3).mean(dim=1)
