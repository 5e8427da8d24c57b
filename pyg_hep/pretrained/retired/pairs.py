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
    step_along, step_across, step_cos, step_sin, outward, view_step = (
        place.index_select(0, source) - place.index_select(0, target) for place in places
    )
    same_view = 1 - view_step.abs().clamp(max=1)
    # Squares, with 1 added so that their logarithms stay finite.
    depth = 1 + step_along * step_along
    distance = depth + step_across * step_across
    turn = 1 + step_cos * step_cos + step_sin * step_sin
    nearness = same_view * distance.rsqrt()
    forward = step_along * nearness
    sideways = step_across * nearness
    in_any_views = [step_along * depth.rsqrt(), depth.log() / 2, outward, 2 * same_view - 1]
    by_distance = [same_view * distance.log() / 2, 2 * nearness]
    by_direction = [sideways, 2 * forward * sideways, sideways * sideways]
    by_angle_from_vertex = [
        same_view * turn.log() / 2,
        2 * same_view * turn.rsqrt(),
        (1 + step_cos * step_cos).log() / 2,
    ]
    features = [*in_any_views, *by_distance, *by_direction, *by_angle_from_vertex]
    return torch.stack(features).T.contiguous()
