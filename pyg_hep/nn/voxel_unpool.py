"""Returns voxel features to their hits."""

import torch
from torch import Tensor, nn

__all__ = ["VoxelUnpool"]


class VoxelUnpool(nn.Module):
    r"""Give each hit its voxel's features, then its own from before pooling.

    .. math::
        x'_j = x_{V(j)} \,\Vert\, s_j

    Shapes:
        `x` (V, C), the `assignment` (N,) from `VoxelPool` and `skip` (N, S) give (N, C + S).
        Without `skip` the output is (N, C).
    """

    def reset_parameters(self) -> None:
        """There are none."""

    def forward(self, x: Tensor, assignment: Tensor, skip: Tensor | None = None) -> Tensor:
        """Features for each hit."""
        unpooled = x.index_select(0, assignment)
        return unpooled if skip is None else torch.cat([unpooled, skip], dim=-1)
