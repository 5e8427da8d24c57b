"""How two nodes lie to each other, as features of their edge."""

import torch
from torch import Tensor

from pyg_hep import ops

__all__ = ["BETWEEN_CHANNELS", "WITHIN_CHANNELS", "offsets_between_views", "offsets_within_view"]

WITHIN_CHANNELS = 12
BETWEEN_CHANNELS = 4

# Features larger than a node's own are learned sooner.
_SCALE = 2.5


def offsets_within_view(pos: Tensor, edges: Tensor) -> Tensor:
    """(E, WITHIN_CHANNELS), for positions in which neighbours are about 1 apart."""
    along, across = (_offset(axis, edges) for axis in pos.unbind(1))
    squared = 0.25 + along * along + across * across
    nearness = squared.rsqrt()
    cos = along * nearness
    sin = across * nearness
    cos_twice = cos * cos - sin * sin
    sin_twice = 2 * cos * sin
    features = [
        cos,
        sin,
        cos_twice,
        sin_twice,
        cos_twice * cos_twice - sin_twice * sin_twice,
        2 * cos_twice * sin_twice,
        cos * nearness,
        sin * nearness,
        nearness,
        squared.log() / 2 - 1,
        along.abs().log1p(),
        across.abs().log1p(),
    ]
    return _as_rows(features)


def offsets_between_views(pos: Tensor, edges: Tensor) -> Tensor:
    """(E, BETWEEN_CHANNELS). Only the shared axis means the same in both views."""
    along = _offset(pos[:, 0], edges)
    squared = 0.1 + along * along
    nearness = squared.rsqrt()
    return _as_rows([torch.ones_like(along), along * nearness, nearness / 2, squared.log() / 2])


def _offset(coordinate: Tensor, edges: Tensor) -> Tensor:
    coordinate = coordinate.contiguous()
    return ops.look_up(coordinate, edges[0]) - ops.look_up(coordinate, edges[1])


def _as_rows(features: list[Tensor]) -> Tensor:
    return (_SCALE * torch.stack(features)).T.contiguous()
