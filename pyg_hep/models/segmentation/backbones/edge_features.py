"""How two nodes lie to each other, as features of their edge."""

from torch import Tensor

from pyg_hep.ops.formula import Columns, formula, pair_features

__all__ = ["BETWEEN_CHANNELS", "WITHIN_CHANNELS", "offsets_in_any_views", "offsets_within_view"]

WITHIN_CHANNELS = 12
BETWEEN_CHANNELS = 4

# Features larger than a node's own are learned sooner.
_SCALE = 2.5


def offsets_within_view(pos: Tensor, edges: Tensor) -> Tensor:
    """(E, WITHIN_CHANNELS), for positions in which neighbours are about 1 apart."""
    return pair_features(_in_one_view, pos, edges)


def offsets_in_any_views(pos_and_view: Tensor, edges: Tensor) -> Tensor:
    """Those, and `BETWEEN_CHANNELS` more. Each kind of edge has zeros in the other's channels."""
    return pair_features(_in_any_views, pos_and_view, edges)


@formula
def _in_one_view(source: Columns, target: Columns) -> Columns:
    return _within_view(source[0] - target[0], source[1] - target[1], _SCALE)


@formula
def _in_any_views(source: Columns, target: Columns) -> Columns:
    along = source[0] - target[0]
    between = _SCALE * (source[2] - target[2]).abs().sign()
    within = _within_view(along, source[1] - target[1], _SCALE - between)
    return within + _between_views(along, between)


@formula
def _within_view(along: Tensor, across: Tensor, scale: Tensor | float) -> Columns:
    squared = 0.25 + along * along + across * across
    nearness = squared.rsqrt()
    cos = along * nearness
    sin = across * nearness
    cos_twice = cos * cos - sin * sin
    sin_twice = 2 * cos * sin
    return (
        scale * cos,
        scale * sin,
        scale * cos_twice,
        scale * sin_twice,
        scale * (cos_twice * cos_twice - sin_twice * sin_twice),
        scale * (2 * cos_twice * sin_twice),
        scale * (cos * nearness),
        scale * (sin * nearness),
        scale * nearness,
        scale * (squared.log() / 2 - 1),
        scale * along.abs().log1p(),
        scale * across.abs().log1p(),
    )


@formula
def _between_views(along: Tensor, scale: Tensor) -> Columns:
    """Only the shared axis means the same in both views."""
    squared = 0.1 + along * along
    nearness = squared.rsqrt()
    return scale, scale * (along * nearness), scale * nearness / 2, scale * squared.log() / 2
