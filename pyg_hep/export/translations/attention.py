"""Attention as matrix products, since ONNX Runtime multiplies fast and scatters slowly."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_hep.export.translations.segments import gather_rows, side_by_side
from pyg_hep.ops import attention, sets
from pyg_hep.translatable import translates

__all__: list[str] = []

_NO_EDGE_LOGIT = -1e30


@translates(attention._definition)
def _neighbor_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    """Each target's edges lie side by side, in a table (N, most edges). Heads come first.

    As in the kernel, edge features never grow to the channel width: q . (W e) is (W^T q) . e.
    """
    targets, heads, channels = query.shape
    edge, real = side_by_side(edge_index[1], targets)
    real = real.to(query.dtype)
    source = pad(edge_index[0], (0, 1)).index_select(0, edge.flatten())

    query = (query * channels**-0.5).transpose(0, 1)
    key = key.transpose(0, 1).index_select(1, source).unflatten(1, edge.shape)
    value = value.transpose(0, 1).index_select(1, source).unflatten(1, edge.shape)

    logits = (query.unsqueeze(2) @ key.mT).squeeze(2)
    if edge_attr is not None and edge_weight is not None:
        edge_attr = gather_rows(edge_attr, edge)
        edge_weight = edge_weight.view(heads, channels, -1)
        logits = logits + _product_per_target(query @ edge_weight, edge_attr.mT)
    alpha = (logits + (1 - real) * _NO_EDGE_LOGIT).softmax(dim=2) * real

    out = (alpha.unsqueeze(2) @ value).squeeze(2)
    if edge_attr is not None and edge_weight is not None:
        out = out + _product_per_target(alpha, edge_attr) @ edge_weight.mT
    return out.transpose(0, 1)


def _product_per_target(by_head: Tensor, matrices: Tensor) -> Tensor:
    """(H, N, A) times (N, A, B) gives (H, N, B)."""
    return (by_head.transpose(0, 1) @ matrices).transpose(0, 1)


@translates(sets.attend_by_batch)
def _set_attention(
    query: Tensor, key: Tensor, value: Tensor, batch: Tensor, source_batch: Tensor
) -> Tensor:
    """A graph cannot plan buckets, so it attends over all nodes and masks the other sets."""
    torch._check(query.size(0) > 0)
    same_set = batch[:, None] == source_batch
    return sets.attend(query[None], key[None], value[None], same_set)
