"""Features of where a node's neighbours lie."""

import torch
from torch import Tensor

from pyg_hep.ops.backend import as_array, at_least_float32, use_eager_kernel
from pyg_hep.ops.kernels import position as kernels

__all__ = ["local_image", "relative_position", "relative_position_channels"]


def relative_position_channels(pos_dim: int) -> int:
    """The width of `relative_position` for points with `pos_dim` coordinates."""
    return pos_dim + pos_dim * (pos_dim + 1) // 2 + 1


def relative_position(source_pos: Tensor, target_pos: Tensor, edge_index: Tensor) -> Tensor:
    r"""Direction, orientation and distance of each edge, (E, `relative_position_channels`).

    With :math:`d = p_j - p_i`, :math:`s = \sqrt{1 + |d|^2}` and :math:`u = d / s`, these are
    :math:`u`, the products :math:`u_a u_b` for :math:`a \le b`, and :math:`\log s`. A feature
    linear in :math:`d` could not express distance. Scale positions so that hits lie about 1 apart.
    """
    offset = _offsets(source_pos, target_pos, edge_index)
    squared = 1 + offset.square().sum(dim=0, keepdim=True)
    unit = offset * squared.rsqrt()
    products = [unit[axis] * unit[axis:] for axis in range(unit.size(0))]
    return torch.cat([unit, *products, squared.log() / 2]).T.contiguous()


def local_image(value: Tensor, pos: Tensor, edge_index: Tensor, radius: int) -> Tensor:
    """Draw each node's neighbours on the unit lattice around it.

    Args:
        value: What each node adds to its pixel, (N, C).
        pos: Positions, (N, D). Offsets are rounded to whole pixels.
        edge_index: Rows (neighbour, node). Neighbours outside the image are left out.
        radius: Pixels on each side of the centre.

    Returns:
        (N, (2 * radius + 1) ** D, C), with the last axis of `pos` varying fastest.
    """
    if use_eager_kernel(value) and use_eager_kernel(pos):
        arrays = map(as_array, (value, pos, edge_index))
        return torch.from_numpy(kernels.local_image(*arrays, radius))
    side = 2 * radius + 1
    offset = _offsets(pos, pos, edge_index).round()
    inside = offset.abs().amax(dim=0) <= radius
    pixel = edge_index[1]
    for along in offset.clamp(-radius, radius).long():
        pixel = pixel * side + (along + radius)
    pixels = side ** pos.size(1)
    blank = value.new_zeros(pos.size(0) * pixels)
    neighbor = edge_index[0]
    images = [
        blank.scatter_add(0, pixel, channel.index_select(0, neighbor) * inside)
        for channel in value.T
    ]
    return torch.stack(images).view(value.size(1), pos.size(0), pixels).permute(1, 2, 0)


def _offsets(source_pos: Tensor, target_pos: Tensor, edge_index: Tensor) -> Tensor:
    """Source minus target, as (D, E): arithmetic on long rows vectorises, on short ones not."""
    source = edge_index[0]
    target = edge_index[1]
    axes = zip(at_least_float32(source_pos).T, at_least_float32(target_pos).T, strict=True)
    return torch.stack([a.index_select(0, source) - b.index_select(0, target) for a, b in axes])
