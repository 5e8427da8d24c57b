"""A side task for training: each hit estimates the size and extent of its prong.

These are what match a prong's two views, and what tell a muon from a pion.
"""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from pyg_hep import ops
from pyg_hep.models.segmentation.points import Points
from pyg_hep.schema import NONE

__all__ = ["SHAPE_CHANNELS", "shape_loss"]

SHAPE_CHANNELS = 8


def shape_loss(estimates: Tensor, prong: Tensor, value: Tensor, hits: Points) -> Tensor:
    """The loss, summed over hits that have a prong. `value` (N, 1) is in typical hits."""
    keys, index = (prong * hits.num_events + hits.event).unique(return_inverse=True)
    along, ones, views = hits.pos[:, :1], torch.ones_like(value), len(hits.views)
    signed, half = torch.cat([along, -along], dim=1), index * views + hits.view
    size = ops.segment_sum(torch.cat([ones, value.abs()], dim=1), index, len(keys))[index]
    to_ends = ops.segment_max(signed, index, len(keys))[index] - signed
    to_centre = ops.segment_mean(hits.pos, half, len(keys) * views)[half] - hits.pos
    share = size[:, :1] / hits.reduced(ops.segment_sum, ones, hits.event)
    density = size[:, 1:] / size[:, :1]
    shapes = size.log1p() - 3, (to_ends / 2).log1p() - 1.5, (to_centre / 3).asinh()
    truth = torch.cat([*shapes, 3 * share - 1.5, 2 * (density + 0.1).log()], dim=1)
    errors = smooth_l1_loss(estimates, truth, reduction="none", beta=0.3)
    return (errors.mean(dim=1) * (prong != NONE)).sum()
