r"""Segmentation losses. Each is a sum over hits, and is zero where no hit has truth.

HPST mixes a class loss and a prong loss:
:math:`L = \lambda L_\mathrm{class} + (1 - \lambda) L_\mathrm{prong}`.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import to_dense_batch

from pyg_hep.errors import InputError
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.schema import NONE

__all__ = ["class_loss", "embedding_loss", "mixed_loss", "slot_loss"]

_SCORE_WEIGHT = 0.2


def mixed_loss(classes: Tensor, prongs: Tensor, class_weight: float) -> Tensor:
    r"""The paper's :math:`L`, with :math:`\lambda` as `class_weight`."""
    return class_weight * classes + (1 - class_weight) * prongs


def class_loss(logits: Tensor, label: Tensor, weights: Tensor | None = None) -> Tensor:
    """Cross-entropy of `logits` (N, classes) over the hits whose `label` is not -1.

    `weights` has a factor for each class.
    """
    weights = None if weights is None else weights.to(logits.device)
    logits = at_least_float32(logits)
    return functional.cross_entropy(logits, label, weights, ignore_index=NONE, reduction="sum")


def slot_loss(logits: Tensor, prong: Tensor, batch: Tensor) -> Tensor:
    """Cross-entropy of `logits` (N, slots), under each event's best map of prongs to slots.

    A linear sum assignment finds that map, over all views at once.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and only training needs it

    known = prong != NONE
    cost = -at_least_float32(logits[known]).log_softmax(dim=1)
    if cost.size(0) == 0:
        return cost.sum()
    stride = int(prong.max()) + 1
    keys, row = (batch[known] * stride + prong[known]).unique(return_inverse=True)
    cost = cost.new_zeros(len(keys), cost.size(1)).index_add(0, row, cost)
    counts = (keys // stride).unique_consecutive(return_counts=True)[1].tolist()
    if max(counts) > cost.size(1):
        raise InputError(
            f"an event has {max(counts)} prongs but the model has {cost.size(1)} slots"
        )
    events = cost.detach().nan_to_num().cpu().split(counts)
    slot = torch.cat([torch.from_numpy(linear_sum_assignment(e.numpy())[1]) for e in events])
    return cost.gather(1, slot.to(cost.device).unsqueeze(1)).sum()


def embedding_loss(
    embedding: Tensor,
    score: Tensor,
    prong: Tensor,
    batch: Tensor,
    radius: float,
    seeds: int = 32,
    lots: Tensor | None = None,
) -> Tensor:
    r"""Pull a prong's hits within `radius` of each other, and teach `score` to pick good seeds.

    Up to `seeds` hits are drawn from each event, so the cost is linear in hits. Hit :math:`i`
    joins seed :math:`s` with the logit :math:`r^2 - |e_i - e_s|^2`, and pays the mean binary
    cross-entropy over the seeds. A seed's `score` is the logit of the intersection over union
    between the hits that join it and its true prong; a seed with no prong should score 0.
    The seeds are random, or the hits with the lowest `lots`.
    """
    if not bool((prong != NONE).any()):
        return embedding[:0].sum() + score[:0].sum()
    order = torch.randperm(len(batch), device=batch.device) if lots is None else lots.argsort()
    batch, by_event = batch[order].sort(stable=True)
    order = order[by_event]
    features = at_least_float32(torch.cat([embedding, score.unsqueeze(1)], dim=1))
    features, real = to_dense_batch(features.index_select(0, order), batch)
    prong = to_dense_batch(prong[order], batch, fill_value=NONE)[0]
    known = prong != NONE
    points = features[..., :-1]

    # Hits are in random order now, so the first of each event are its seeds.
    with torch.autocast(points.device.type, enabled=False):
        norm = points.square().sum(dim=2)
        offset = radius**2 - norm[:, :seeds, None] - norm[:, None]
        logits = torch.baddbmm(offset, points[:, :seeds], points.mT, alpha=2)
    counted = (known[:, :seeds, None] & known[:, None]).to(logits.dtype)
    same = (prong[:, :seeds, None] == prong[:, None]) * counted
    pairs = functional.binary_cross_entropy_with_logits(logits, same, counted, reduction="none")
    pair_loss = pairs.sum(dim=(1, 2)) / known[:, :seeds].sum(dim=1).clamp(min=1)

    joined = logits.detach().sigmoid() * counted
    shared = (joined * same).sum(dim=2)
    overlap = shared / (joined.sum(dim=2) + same.sum(dim=2) - shared).clamp(min=1)
    drawn = real[:, :seeds].to(logits.dtype)
    share = drawn * (known.sum(dim=1) / drawn.sum(dim=1).clamp(min=1)).unsqueeze(1)
    score_loss = functional.binary_cross_entropy_with_logits(
        features[:, :seeds, -1], overlap, share, reduction="sum"
    )
    return pair_loss.sum() + _SCORE_WEIGHT * score_loss
