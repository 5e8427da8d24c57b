"""How two voxels of an event lie to each other, and to the vertex."""

import torch
from torch import Tensor

__all__ = ["PAIR_CHANNELS", "pair_features"]

PAIR_CHANNELS = 12

_FINE_ANGLE = 0.05


def pair_features(offset: Tensor, view: Tensor, size: tuple[float, float], edges: Tensor) -> Tensor:
    """(E, PAIR_CHANNELS), from each voxel's `offset` (V, 2) from the vertex and its `view` (V,).

    Voxels of one prong lie close, or at one angle from the vertex. Between views, only the shared
    axis and the distance from the vertex mean anything.
    """
    along, across = offset.unbind(1)
    radius = (along * along + across * across + 1).sqrt()
    fine = _FINE_ANGLE * radius
    places = (
        along / size[0],
        across / size[1],
        along / fine,
        across / fine,
        radius.log(),
        view.to(along),
    )
    source, target = edges.unbind()
    a, c, cos, sin, outward, other = (
        p.index_select(0, source) - p.index_select(0, target) for p in places
    )
    same = 1 - other.abs().clamp(max=1)
    depth = 1 + a * a
    turn = 1 + cos * cos + sin * sin
    distance = depth + c * c
    near = same * distance.rsqrt()
    forward = a * near
    sideways = c * near
    features = [
        *(a * depth.rsqrt(), depth.log() / 2, outward, 2 * same - 1),
        *(
            same * distance.log() / 2,
            2 * near,
            sideways,
            2 * forward * sideways,
            sideways * sideways,
        ),
        *(same * turn.log() / 2, 2 * same * turn.rsqrt(), (1 + cos * cos).log() / 2),
    ]
    return torch.stack(features).T.contiguous()
