"""The place, direction and extent of groups of points in a plane."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, use_eager_kernel
from pyg_hep.ops.kernels import outlines as kernels
from pyg_hep.ops.kernels.outlines import LEAN, LEAST_SPREAD
from pyg_hep.ops.segments import look_up, segment_max, segment_mean, segment_sum

__all__ = ["Outline", "outlines"]


class Outline(NamedTuple):
    """The columns of `outlines`, in their order. Depth is measured along the principal axis."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    lowest_x: Tensor
    lowest_y: Tensor
    lowest_depth: Tensor
    highest_x: Tensor
    highest_y: Tensor
    highest_depth: Tensor
    start_x: Tensor
    start_y: Tensor
    end_x: Tensor
    end_y: Tensor
    size: Tensor
    value: Tensor
    elongation: Tensor
    """From 0 for a point or a disc, to 1 for a long line."""


def outlines(pos: Tensor, value: Tensor, index: Tensor, count: int) -> Tensor:
    """An `Outline` in each of `count` rows, of the points `pos` (N, 2) that have its `index`."""
    if use_eager_kernel(pos) and use_eager_kernel(value):
        return torch.from_numpy(kernels.outlines(*map(as_array, (pos, value, index)), count))
    centre = segment_mean(pos, index, count)
    x, y = (pos - centre.index_select(0, index)).unbind(1)
    terms = torch.stack([torch.ones_like(x), value, x * x, y * y, x * y], dim=1)
    size, value, x_squares, y_squares, products = segment_sum(terms, index, count).unbind(1)
    # The principal axis, from the cosine and sine of twice its angle.
    cos_twice = x_squares - y_squares + LEAN[0] * size
    sin_twice = 2 * products + LEAN[1] * size
    anisotropy = (cos_twice.square() + sin_twice.square()).sqrt()
    cos = (0.5 + 0.5 * cos_twice / anisotropy).clamp(0, 1).sqrt()
    sin = (0.5 - 0.5 * cos_twice / anisotropy).clamp(0, 1).sqrt() * sin_twice.sign()
    elongation = anisotropy / (x_squares + y_squares + LEAST_SPREAD * size)

    depth = x * look_up(cos, index) + y * look_up(sin, index)
    places = torch.cat([pos, depth.unsqueeze(1)], dim=1)
    extremes = segment_max(torch.cat([-places, places], dim=1), index, count)
    lowest = -extremes[:, :3]
    highest = extremes[:, 3:]
    axis = torch.stack([cos, sin], dim=1)
    start = centre + axis * lowest[:, 2:]
    end = centre + axis * highest[:, 2:]
    totals = torch.stack([size, value, elongation], dim=1)
    return torch.cat([centre, axis, lowest, highest, start, end, totals], dim=1)
