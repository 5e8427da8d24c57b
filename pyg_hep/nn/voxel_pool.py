"""Pools hits into voxels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_hep import ops
from pyg_hep.nn.fusion import can_fuse
from pyg_hep.ops.backend import at_least_float32

__all__ = ["VoxelPool"]


class VoxelPool(MessagePassing):
    r"""Replace the hits of each occupied voxel :math:`V` by one node at their barycentre.

    .. math::
        x'_V = \mathop{\mathrm{aggr}}_{j \in V} x_j, \qquad p'_V = \frac{1}{|V|} \sum_{j \in V} p_j

    Voxels are the half-open cells `floor(pos / size)`, so every view and event shares one origin.

    Args:
        size: A voxel's side, or one side per axis.
        aggr: Any PyG aggregation.
        **kwargs: Passed to `MessagePassing`.

    Shapes:
        `x` (N, C), `pos` (N, D) and `batch` (N,) in any order give `x` (V, C), `pos` (V, D), a
        sorted `batch` (V,) and the assignment (N,), which is the voxel of each hit.
    """

    def __init__(self, size: float | Sequence[float], aggr: Any = "mean", **kwargs: Any) -> None:
        super().__init__(aggr=aggr, node_dim=0, **kwargs)
        self.size = size.tolist() if hasattr(size, "tolist") else size
        self.explain = False  # an explainer's edge mask is for the caller's edges, not these

    def forward(
        self, x: Tensor, pos: Tensor, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Pooled `x`, `pos` and `batch`, and the assignment that `VoxelUnpool` takes."""
        voxel, voxel_batch = ops.assign_voxels(pos, self.size, batch)
        voxels = voxel_batch.size(0)
        if x.is_floating_point() and can_fuse(self, VoxelPool, ("mean", "add", "sum")):
            pooled = self.message_and_aggregate(voxel, x, voxels)
        else:
            hits = voxel.size(0)
            edge_index = torch.stack([torch.arange(hits, device=voxel.device), voxel])
            # propagate_type: (x: Tensor)
            pooled = self.propagate(edge_index, x=x, size=(hits, voxels))
        barycentre = ops.segment_mean(at_least_float32(pos), voxel, voxels)
        return pooled, barycentre, voxel_batch, voxel

    def message(self, x_j: Tensor) -> Tensor:
        """Each hit sends its features to its voxel."""
        return x_j

    def message_and_aggregate(self, voxel: Tensor, x: Tensor, dim_size: int) -> Tensor:
        """The mean or the sum of the messages, without copying them."""
        reduce = ops.segment_mean if self.aggr == "mean" else ops.segment_sum
        return reduce(x, voxel, dim_size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size}, aggr={self.aggr!r})"
