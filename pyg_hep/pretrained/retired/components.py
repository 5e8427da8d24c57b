"""Connected components."""

import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops.backend import as_array, kernel_op, kernels_allowed
from pyg_hep.ops.segments import look_up
from pyg_hep.pretrained.retired import components_kernel as kernels

__all__ = ["connected_components"]

_JUMPS = 3


def connected_components(source: Tensor, target: Tensor, count: int) -> Tensor:
    """For each of `count` nodes, the highest node that it is joined to."""
    return (_components_op if kernels_allowed() else _definition)(source, target, count)


def _definition(source: Tensor, target: Tensor, count: int) -> Tensor:
    """Each pass hangs every tree under its highest neighbour, and shortens the paths."""

    def spread(name: Tensor, _before: Tensor) -> tuple[Tensor, Tensor]:
        a = look_up(name, source)
        b = look_up(name, target)
        best = name.scatter_reduce(0, a.minimum(b), a.maximum(b), "amax")
        for _ in range(_JUMPS):
            best = look_up(best, best)
        return best, name

    nodes = torch.arange(count, device=source.device)
    return repeat_while(lambda now, old: (now - old).sum() > 0, spread, nodes, nodes - 1)[0]


def _components(source: Tensor, target: Tensor, count: int) -> Tensor:
    found = kernels.components(as_array(source), as_array(target), count)
    return torch.from_numpy(found).to(source.device)


_components_op = kernel_op(
    "connected_components", _components, lambda source, _, count: source.new_empty(count)
)
