"""Greedy clustering around seeds, with no limit on the number of clusters.

One pass of the loop finds one cluster, and uses only masks, sums and arg-maxima. So time grows
as points times clusters, and memory as points.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyg_hep.loops import repeat_while
from pyg_hep.ops.backend import as_array, at_least_float32, kernel_op, kernels_allowed
from pyg_hep.ops.checks import batch_or_zeros, require_finite
from pyg_hep.ops.kernels import cluster as kernels
from pyg_hep.ops.segments import segment_max, segment_sum, stable_order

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
    if embedding.dim() != 2 or score.dim() != 1 or score.size(0) != embedding.size(0):
        shapes = f"{tuple(embedding.shape)} and {tuple(score.shape)}"
        raise ValueError(f"expected embedding (N, D) and score (N,), got {shapes}")
    if not (radius >= 0 and math.isfinite(size_bonus)):
        raise ValueError(f"expected radius >= 0 and a finite bonus, got {radius} and {size_bonus}")
    embedding = at_least_float32(embedding.detach())
    batch = batch_or_zeros(batch, embedding)
    score = score.detach().to(embedding.dtype)
    require_finite(embedding + score.unsqueeze(1), batch, "embedding or score")
    # The definition would make a GPU wait for each cluster, so it too uses the host's kernel.
    cluster = _cluster_op if kernels_allowed() else _definition
    return cluster(embedding, score, batch, float(radius), float(size_bonus))


def _definition(
    embedding: Tensor, score: Tensor, batch: Tensor, radius: float, size_bonus: float
) -> Tensor:
    _, event = batch.unique(return_inverse=True)
    count = batch.size(0)
    order = stable_order(score, descending=True)
    # The highest merit is the best seed. It counts from 1, so that 0 can stand for none.
    merit = torch.zeros_like(order).scatter(0, order, count - torch.arange(count).to(order)).float()

    def over_event(reduce: Callable[..., Tensor], rows: Tensor) -> Tensor:
        """Give each point a reduction over its event."""
        return reduce(rows.to(embedding.dtype), event, event.size(0)).index_select(0, event)

    def any_free(free: Tensor, *_: Tensor) -> Tensor:
        return free.sum() > 0

    def find_one(
        free: Tensor, least_cost: Tensor, cluster: Tensor, number: Tensor
    ) -> tuple[Tensor, ...]:
        """Find cluster `number` of every event."""
        best = over_event(segment_max, merit * free)
        is_seed = merit == best
        seed = over_event(segment_sum, embedding * is_seed.unsqueeze(1))
        from_seed = (embedding - seed).square().sum(dim=1)

        near = (free & (from_seed <= radius**2)).unsqueeze(1)
        num_near = over_event(segment_sum, near).clamp(min=1)
        centre = over_event(segment_sum, embedding * near) / num_near
        from_centre = (embedding - centre).square().sum(dim=1)

        taken = free & ((from_centre <= radius**2) | is_seed)
        num_taken = over_event(segment_sum, taken).clamp(min=1)
        cost = (from_centre - size_bonus * num_taken.log()).masked_fill(is_seed, -torch.inf)
        joins = (best > 0) & (cost < least_cost)
        least_cost = cost.where(joins, least_cost)
        cluster = number.where(joins, cluster)
        return free & ~taken, least_cost, cluster, number + 1

    free = merit > 0
    least_cost = torch.full_like(score, torch.inf)
    cluster = torch.zeros_like(event)
    number = event.new_zeros(())
    _, _, cluster, _ = repeat_while(any_free, find_one, free, least_cost, cluster, number)
    return cluster


def _cluster(
    embedding: Tensor, score: Tensor, batch: Tensor, radius: float, size_bonus: float
) -> Tensor:
    event = as_array(batch)
    order = np.argsort(event, kind="stable")
    arrays = as_array(embedding)[order], as_array(score)[order], event[order]
    found = np.empty_like(order)
    found[order] = kernels.cluster(*arrays, radius, size_bonus)
    return torch.from_numpy(found).to(batch.device)


def _fake_cluster(_embedding: Tensor, _score: Tensor, batch: Tensor, *_: float) -> Tensor:
    return torch.empty_like(batch)


_cluster_op = kernel_op("cluster_embeddings", _cluster, _fake_cluster)
