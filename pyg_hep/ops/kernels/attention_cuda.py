"""The attention kernels for CUDA, in Triton, with the calls and results of the CPU's.

One program takes one target, with all its heads. torch does the products with the edge weight.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

__all__ = ["backward", "forward"]


def forward(
    query: Tensor, key: Tensor, value: Tensor, edges: Tensor, attr: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, and `alpha`, `ptr` and `graph` for `backward`."""
    targets, heads, _ = query.shape
    # Indexing with both rows has the device refuse a node that does not exist.
    nodes = torch.arange(max(targets + 1, len(key)), device=edges.device)
    target, order = nodes[:targets].index_select(0, edges[1]).int().sort(stable=True)
    graph = torch.stack([nodes[: len(key)].index_select(0, edges[0][order]), order])
    ptr = torch.searchsorted(target, nodes[: targets + 1])
    out, alpha = query.new_empty(query.shape), query.new_empty(len(order), heads)
    query_attr = _along_features(query, weight)
    mixed_attr = torch.empty_like(query_attr)
    _launch(_attend, query, key, value, attr, ptr, graph, alpha, query_attr, out, mixed_attr)
    if attr.size(1):
        out += torch.einsum("nhf,hfc->nhc", mixed_attr, weight)
    return out, alpha, ptr, graph


def backward(
    attr_needs_grad: bool,
    grad: Tensor,
    alpha: Tensor,
    ptr: Tensor,
    graph: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attr: Tensor,
    weight: Tensor,
) -> list[Tensor]:
    """Gradients of query, key, value, attr (empty unless needed) and weight."""
    query_attr, grad_attr = _along_features(query, weight), _along_features(grad, weight)
    d_query = query.new_empty(query.shape)
    d_key, d_value = key.new_zeros(key.shape), value.new_zeros(key.shape)
    d_attr = attr.new_empty(len(attr) * attr_needs_grad, attr.size(1))
    mixed_attr, logit_attr = torch.empty_like(query_attr), torch.empty_like(query_attr)
    inputs = query, key, value, attr, ptr, graph, alpha, query_attr, grad_attr, grad.contiguous()
    outputs = d_query, d_key, d_value, d_attr, mixed_attr, logit_attr
    _launch(_differentiate, *inputs, *outputs, attr_needs_grad=attr_needs_grad)
    d_weight = weight.new_empty(weight.shape)
    if attr.size(1):
        d_query += torch.einsum("nhf,hfc->nhc", logit_attr, weight)
        pairs = torch.cat([mixed_attr, logit_attr]), torch.cat([grad, query])
        d_weight.copy_(torch.einsum("nhf,nhc->hfc", *pairs))
    return [d_query, d_key, d_value, d_attr, d_weight]


def _along_features(rows: Tensor, weight: Tensor) -> Tensor:
    if not weight.size(1):
        return rows.new_empty(*rows.shape[:2], 0)
    return torch.einsum("nhc,hfc->nhf", rows, weight).contiguous()


def _launch(function: Any, *tensors: Tensor, **flags: bool) -> None:
    (targets, heads, channels), (edges, features) = tensors[0].shape, tensors[3].shape
    sizes = heads, channels, features
    padded = [triton.next_power_of_2(max(size, 1)) for size in sizes]
    strides = [tensor.stride(0) for tensor in tensors[:4]]
    warps = min(max(padded[0] * max(padded[1:]) // 128, 1), 8)
    if targets:
        with torch.cuda.device_of(tensors[0]):
            function[(targets,)](
                *tensors, edges, *strides, *sizes, *padded, **flags, num_warps=warps
            )


@triton.jit
def _tile(
    heads: tl.constexpr, width: tl.constexpr, padded_heads: tl.constexpr, padded_width: tl.constexpr
) -> tl.tuple:
    """The offsets of one node's (heads, width) numbers, and which of them exist."""
    head, lane = tl.arange(0, padded_heads)[:, None], tl.arange(0, padded_width)[None, :]
    return head * width + lane, (head < heads) & (lane < width)


@triton.jit(do_not_specialize=["edges"])
def _attend(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    attr: tl.tensor,
    ptr: tl.tensor,
    graph: tl.tensor,
    alpha: tl.tensor,
    query_attr: tl.tensor,
    out: tl.tensor,
    mixed_attr: tl.tensor,
    edges: tl.tensor,
    query_stride: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    attr_stride: tl.tensor,
    heads: tl.constexpr,
    channels: tl.constexpr,
    features: tl.constexpr,
    padded_heads: tl.constexpr,
    padded_channels: tl.constexpr,
    padded_features: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64)
    head = tl.arange(0, padded_heads)
    f = tl.arange(0, padded_features)
    at, real = _tile(heads, channels, padded_heads, padded_channels)
    attr_at, attr_real = _tile(heads, features, padded_heads, padded_features)
    start, stop, scale = tl.load(ptr + i), tl.load(ptr + i + 1), channels**-0.5
    q = tl.load(query + i * query_stride + at, real, 0.0) * scale
    q_attr = tl.load(query_attr + i * heads * features + attr_at, attr_real, 0.0) * scale
    largest = tl.full([padded_heads], -1e38, tl.float32)
    total = tl.zeros([padded_heads], tl.float32)
    mixed, mixed_e = tl.zeros_like(q), tl.zeros_like(q_attr)
    for e in range(start, stop):
        j = tl.load(graph + e)
        logit = tl.sum(q * tl.load(key + j * key_stride + at, real, 0.0), 1)
        if features > 0:
            own = tl.load(attr + tl.load(graph + edges + e) * attr_stride + f, f < features, 0.0)
            logit += tl.sum(q_attr * own[None, :], 1)
        tl.store(alpha + e * heads + head, logit, head < heads)
        raised = tl.maximum(largest, logit)
        keep, share = tl.exp(largest - raised)[:, None], tl.exp(logit - raised)[:, None]
        largest, total = raised, total * tl.exp(largest - raised) + tl.exp(logit - raised)
        mixed = keep * mixed + share * tl.load(value + j * value_stride + at, real, 0.0)
        if features > 0:
            mixed_e = keep * mixed_e + share * own[None, :]
    inverse = tl.where(start < stop, 1 / total, 0.0)
    tl.store(out + i * heads * channels + at, mixed * inverse[:, None], real)
    tl.store(mixed_attr + i * heads * features + attr_at, mixed_e * inverse[:, None], attr_real)
    tl.debug_barrier()  # other threads may have stored these logits
    for e in range(start, stop):
        stored = tl.load(alpha + e * heads + head, head < heads, 0.0)
        tl.debug_barrier()
        tl.store(alpha + e * heads + head, tl.exp(stored - largest) * inverse, head < heads)


@triton.jit(do_not_specialize=["edges"])
def _differentiate(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    attr: tl.tensor,
    ptr: tl.tensor,
    graph: tl.tensor,
    alpha: tl.tensor,
    query_attr: tl.tensor,
    grad_attr: tl.tensor,
    grad: tl.tensor,
    d_query: tl.tensor,
    d_key: tl.tensor,
    d_value: tl.tensor,
    d_attr: tl.tensor,
    mixed_attr: tl.tensor,
    logit_attr: tl.tensor,
    edges: tl.tensor,
    query_stride: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    attr_stride: tl.tensor,
    heads: tl.constexpr,
    channels: tl.constexpr,
    features: tl.constexpr,
    padded_heads: tl.constexpr,
    padded_channels: tl.constexpr,
    padded_features: tl.constexpr,
    attr_needs_grad: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64)
    head = tl.arange(0, padded_heads)
    f = tl.arange(0, padded_features)
    at, real = _tile(heads, channels, padded_heads, padded_channels)
    attr_at, attr_real = _tile(heads, features, padded_heads, padded_features)
    attr_row, width = i * heads * features + attr_at, heads * channels
    start, stop, scale = tl.load(ptr + i), tl.load(ptr + i + 1), channels**-0.5
    q = tl.load(query + i * query_stride + at, real, 0.0)
    g = tl.load(grad + i * width + at, real, 0.0)
    q_attr = tl.load(query_attr + attr_row, attr_real, 0.0)
    g_attr = tl.load(grad_attr + attr_row, attr_real, 0.0)
    mean, d_q = tl.zeros([padded_heads], tl.float32), tl.zeros_like(q)
    mixed_e, logit_e = tl.zeros_like(q_attr), tl.zeros_like(q_attr)
    # The first pass finds the mean slope, which the second subtracts.
    for second in tl.static_range(2):
        for e in range(start, stop):
            j, edge = tl.load(graph + e), tl.load(graph + edges + e)
            share = tl.load(alpha + e * heads + head, head < heads, 0.0)
            slope = tl.sum(g * tl.load(value + j * value_stride + at, real, 0.0), 1)
            if features > 0:
                own = tl.load(attr + edge * attr_stride + f, f < features, 0.0)[None, :]
                slope += tl.sum(g_attr * own, 1)
            if second:
                d_logit, weight = (share * (slope - mean) * scale)[:, None], share[:, None]
                d_q += d_logit * tl.load(key + j * key_stride + at, real, 0.0)
                tl.atomic_add(d_key + j * width + at, d_logit * q, real, "relaxed")
                tl.atomic_add(d_value + j * width + at, weight * g, real, "relaxed")
                if features > 0:
                    mixed_e, logit_e = mixed_e + weight * own, logit_e + d_logit * own
                    if attr_needs_grad:
                        d_e = tl.sum(weight * g_attr + d_logit * q_attr, 0)
                        tl.store(d_attr + edge * features + f, d_e, f < features)
            else:
                mean += share * slope
    tl.store(d_query + i * width + at, d_q, real)
    tl.store(mixed_attr + attr_row, mixed_e, attr_real)
    tl.store(logit_attr + attr_row, logit_e, attr_real)
