"""How two nodes lie to each other, as features of their edge."""

from torch import Tensor

from pyg_hep.ops.formula import Columns, formula, pair_features

__all__ = ["BETWEEN_CHANNELS", "WITHIN_CHANNELS", "offsets_between_views", "offsets_within_view"]

WITHIN_CHANNELS = 12
BETWEEN_CHANNELS = 4

# Features larger than a node's own are learned sooner.
_SCALE = 2.5


def offsets_within_view(pos: Tensor, edges: Tensor) -> Tensor:
    """(E, WITHIN_CHANNELS), for positions in which neighbours are about 1 apart."""
    return _SCALE * pair_features(_within_view, pos, edges)


def offsets_between_views(pos: Tensor, edges: Tensor) -> Tensor:
    """(E, BETWEEN_CHANNELS). Only the shared axis means the same in both views."""
    return _SCALE * pair_features(_between_views, pos[:, :1], edges)


@formula
def _within_view(source: Columns, target: Columns) -> Columns:
    along = source[0] - target[0]
    across = source[1] - target[1]
    squared = 0.25 + along * along + across * across
    nearness = squared.rsqrt()
    cos = along * nearness
    sin = across * nearness
    cos_twice = cos * cos - sin * sin
    sin_twice = 2 * cos * sin
    return (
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
    )


@formula
def _between_views(source: Columns, target: Columns) -> Columns:
    along = source[0] - target[0]
    squared = 0.1 + along * along
    nearness = squared.rsqrt()
    one = 1 + 0 * along
    return one, along * nearness, nearness / 2, squared.log() / 2
