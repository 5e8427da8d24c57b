"""Greedy clustering around seeds, with no limit on the number of clusters.

One pass of the loop finds one cluster, and uses only masks, sums and arg-maxima. So time grows
as points times clusters, memory as points, and an ONNX `Loop` can express it.
"""

import math

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_hep.ops.backend import at_least_float32, use_kernel
from pyg_hep.ops.checks import batch_or_zeros, require_finite
from pyg_hep.ops.kernels import cluster as kernels

__all__ = ["cluster_embeddings"]


def cluster_embeddings(
    embedding: Tensor,
    score: Tensor,
    batch: Tensor | None = None,
    radius: float = 1.0,
    size_bonus: float = 0.0,
) -> Tensor:
    """Split each event's points into clusters, numbered from 0 in the order that they are found.

    The free point with the highest score is a seed. The mean of the free points within `radius`
    of it is a centre, which takes the seed and the free points within `radius` of itself. When no
    point is free, each seed stays with its centre and every other point joins the one with the
    least `distance ** 2 - size_bonus * log(points taken)`.

    Args:
        embedding: Points, (N, D).
        score: How good a seed each point is, (N,). The first of equal scores wins.
        batch: The event of each point, in any order.
        radius: The reach of a centre.
        size_bonus: How much a large cluster is preferred.
    """
    if embedding.dim() != 2 or score.shape != embedding.shape[:1]:
        shapes = f"{tuple(embedding.shape)} and {tuple(score.shape)}"
        raise ValueError(f"expected embedding (N, D) and score (N,), got {shapes}")
    if not (radius >= 0 and math.isfinite(size_bonus)):
        raise ValueError(f"expected radius >= 0 and a finite bonus, got {radius} and {size_bonus}")
    embedding, batch = at_least_float32(embedding.detach()), batch_or_zeros(batch, embedding)
    score = score.detach().to(embedding.dtype)
    require_finite(embedding + score.unsqueeze(1), batch, "embedding or score")
    cluster = _cluster_kernel if use_kernel(embedding) else _cluster_definition
    return cluster(embedding, score, batch, radius, size_bonus)


def _cluster_definition(
    embedding: Tensor, score: Tensor, batch: Tensor, radius: float, size_bonus: float
) -> Tensor:
    events, batch = batch.unique(return_inverse=True)
    order = score.argsort(descending=True, stable=True)
    rank, count = order.argsort(), len(batch)
    free, cluster = torch.ones_like(batch, dtype=torch.bool), torch.zeros_like(batch)
    least, number = torch.full_like(score, torch.inf), 0

    def event_sum(rows: Tensor) -> Tensor:
        return scatter(rows.to(score.dtype), batch, dim_size=len(events))[batch]

    while bool(free.any()):
        best = scatter(rank.where(free, count), batch, dim_size=len(events), reduce="min")[batch]
        seed = embedding[order[best.clamp(max=count - 1)]]
        near = (free & ((embedding - seed).square().sum(dim=1) <= radius**2)).unsqueeze(1)
        centre = event_sum(embedding * near) / event_sum(near).clamp(min=1)
        distance = (embedding - centre).square().sum(dim=1)
        taken = free & ((distance <= radius**2) | (rank == best))
        cost = distance - size_bonus * event_sum(taken).clamp(min=1).log()
        cost = cost.masked_fill(rank == best, -torch.inf)
        joins = (best < count) & (cost < least)
        least, cluster = cost.where(joins, least), cluster.masked_fill(joins, number)
        free, number = free & ~taken, number + 1
    return cluster


@torch.library.custom_op("pyg_hep::cluster_embeddings", mutates_args=(), device_types="cpu")
def _cluster_kernel(
    embedding: Tensor, score: Tensor, batch: Tensor, radius: float, size_bonus: float
) -> Tensor:
    events, order = batch.sort(stable=True)
    sizes = events.unique_consecutive(return_counts=True)[1]
    arrays = embedding[order].contiguous().numpy(), score[order].numpy(), sizes.numpy()
    found = torch.from_numpy(kernels.cluster(*arrays, float(radius), float(size_bonus)))
    return torch.empty_like(found).index_copy(0, order, found)


@_cluster_kernel.register_fake
def _(embedding: Tensor, score: Tensor, batch: Tensor, radius: float, size_bonus: float) -> Tensor:
    return batch.new_empty(batch.shape)
