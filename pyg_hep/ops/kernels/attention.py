"""Attention over neighbours, forward and backward, with no array of edges by channels.

Edge features never grow to the channel width either. With W the edge weight, q . (W e) is
(W^T q) . e, and the weighted sum of W e is W times the weighted sum of e.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel, run_in_threads
from pyg_hep.ops.kernels.vector import add_scaled, dot, full, load, store

__all__ = ["backward", "forward"]


def forward(
    query: NDArray, key: NDArray, value: NDArray, edges: NDArray, attr: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray]:
    """The output (targets, heads, channels) and the attention weights (edges, heads)."""
    targets, heads, channels = query.shape
    graph = *_group_by_target(edges, len(key), targets), edges[0]
    out, alpha = np.empty_like(query), np.empty((edges.shape[1], heads), query.dtype)
    function = _forward_kernel(channels, attr.shape[1])
    arguments = *graph, query, key, value, attr, weight, out, alpha
    run_in_threads(function, targets, 4 * alpha.size * channels, *arguments)
    return out, alpha


def backward(
    attr_needs_grad: bool,
    grad: NDArray,
    alpha: NDArray,
    query: NDArray,
    key: NDArray,
    value: NDArray,
    edges: NDArray,
    attr: NDArray,
    weight: NDArray,
) -> list[NDArray]:
    """Gradients of query, key, value, attr (empty unless needed) and weight."""
    targets, heads, channels = query.shape
    graph = *_group_by_target(edges, len(key), targets), edges[0]
    d_query, d_key, d_value, d_weight = (np.zeros_like(a) for a in (query, key, value, weight))
    d_attr = np.empty((heads, len(attr) * attr_needs_grad, attr.shape[1]), attr.dtype)
    function = _backward_kernel(channels, attr.shape[1])
    inputs = grad, alpha, query, key, value, attr, weight
    outputs = d_query, d_key, d_value, d_attr, d_weight
    # Threads take whole heads, so that no two add to the same source.
    run_in_threads(function, heads, 8 * alpha.size * channels, *graph, *inputs, *outputs)
    return [d_query, d_key, d_value, d_attr.sum(0), d_weight]


@kernel
def _group_by_target(edges: NDArray, sources: int, targets: int) -> tuple[NDArray, NDArray]:
    """A counting sort: target i's edges are `order[ptr[i] : ptr[i + 1]]`."""
    ptr = np.zeros(targets + 2, np.int64)
    for edge in range(edges.shape[1]):
        if not (0 <= edges[0, edge] < sources and 0 <= edges[1, edge] < targets):
            raise IndexError("edge_index names a node that does not exist")
        ptr[edges[1, edge] + 2] += 1
    for target in range(targets):
        ptr[target + 2] += ptr[target + 1]
    order = np.empty(edges.shape[1], np.int64)
    for edge in range(edges.shape[1]):
        order[ptr[edges[1, edge] + 1]] = edge
        ptr[edges[1, edge] + 1] += 1
    return ptr, order


# Vector widths must be constants, so each pair of widths is compiled, and cached, on first use.
# Rows of query, key and value count (node, head) pairs; rows of weight count (head, feature).
@cache
def _forward_kernel(channels: int, features: int) -> Any:
    @kernel
    def attend(
        first: int,
        last: int,
        ptr: NDArray,
        order: NDArray,
        source: NDArray,
        query: NDArray,
        key: NDArray,
        value: NDArray,
        attr: NDArray,
        weight: NDArray,
        out: NDArray,
        alpha: NDArray,
    ) -> None:
        heads, zero = query.shape[1], query.dtype.type(0)
        scale = query.dtype.type(channels**-0.5)
        logits, scratch = np.empty(len(order), query.dtype), np.empty(features, query.dtype)
        for i in range(first, last):
            start, degree = ptr[i], ptr[i + 1] - ptr[i]
            for h in range(heads):
                q = load(query, i * heads + h, channels)
                if features:
                    for f in range(features):
                        scratch[f] = dot(q, load(weight, h * features + f, channels))
                    query_attr, mixed_attr = load(scratch, 0, features), full(zero, features)
                largest = query.dtype.type(-np.inf)
                for rank in range(degree):
                    e = order[np.uint64(start + rank)]
                    logit = dot(q, load(key, source[np.uint64(e)] * heads + h, channels))
                    if features:
                        logit += dot(query_attr, load(attr, e, features))
                    logits[rank], largest = logit, max(largest, logit)
                total = zero
                for rank in range(degree):
                    logits[rank] = np.exp((logits[rank] - largest) * scale)
                    total += logits[rank]
                mixed = full(zero, channels)
                for rank in range(degree):
                    e, share = order[np.uint64(start + rank)], logits[rank] / total
                    alpha[np.uint64(e), h] = share
                    row = source[np.uint64(e)] * heads + h
                    mixed = add_scaled(mixed, share, load(value, row, channels))
                    if features:
                        mixed_attr = add_scaled(mixed_attr, share, load(attr, e, features))
                if features:
                    store(scratch, 0, mixed_attr)
                    for f in range(features):
                        column = load(weight, h * features + f, channels)
                        mixed = add_scaled(mixed, scratch[f], column)
                store(out, i * heads + h, mixed)

    return attend


@cache
def _backward_kernel(channels: int, features: int) -> Any:
    @kernel
    def differentiate(
        first_head: int,
        last_head: int,
        ptr: NDArray,
        order: NDArray,
        source: NDArray,
        grad: NDArray,
        alpha: NDArray,
        query: NDArray,
        key: NDArray,
        value: NDArray,
        attr: NDArray,
        weight: NDArray,
        d_query: NDArray,
        d_key: NDArray,
        d_value: NDArray,
        d_attr: NDArray,
        d_weight: NDArray,
    ) -> None:
        heads, zero = query.shape[1], query.dtype.type(0)
        scale = query.dtype.type(channels**-0.5)
        d_alpha, scratch = np.empty(len(order), query.dtype), np.empty((2, features), query.dtype)
        for i in range(len(query)):
            start, degree = ptr[i], ptr[i + 1] - ptr[i]
            for h in range(first_head, last_head):
                q, g = load(query, i * heads + h, channels), load(grad, i * heads + h, channels)
                if features:
                    for f in range(features):
                        column = load(weight, h * features + f, channels)
                        scratch[0, f], scratch[1, f] = dot(q, column), dot(g, column)
                    query_attr, grad_attr = load(scratch, 0, features), load(scratch, 1, features)
                    mixed_attr = logit_attr = full(zero, features)
                mean = zero
                for rank in range(degree):
                    e = order[np.uint64(start + rank)]
                    slope = dot(g, load(value, source[np.uint64(e)] * heads + h, channels))
                    if features:
                        slope += dot(grad_attr, load(attr, e, features))
                    d_alpha[rank] = slope
                    mean += alpha[np.uint64(e), np.uint64(h)] * slope
                d_q = full(zero, channels)
                for rank in range(degree):
                    e = order[np.uint64(start + rank)]
                    row, share = source[np.uint64(e)] * heads + h, alpha[np.uint64(e), np.uint64(h)]
                    d_logit = share * (d_alpha[rank] - mean) * scale
                    d_q = add_scaled(d_q, d_logit, load(key, row, channels))
                    store(d_key, row, add_scaled(load(d_key, row, channels), d_logit, q))
                    store(d_value, row, add_scaled(load(d_value, row, channels), share, g))
                    if features:
                        mixed_attr = add_scaled(mixed_attr, share, load(attr, e, features))
                        logit_attr = add_scaled(logit_attr, d_logit, load(attr, e, features))
                        if d_attr.shape[1]:
                            d_e = add_scaled(full(zero, features), share, grad_attr)
                            store(d_attr, h * len(attr) + e, add_scaled(d_e, d_logit, query_attr))
                if features:
                    store(scratch, 0, mixed_attr)
                    store(scratch, 1, logit_attr)
                    for f in range(features):
                        row = h * features + f
                        d_q = add_scaled(d_q, scratch[1, f], load(weight, row, channels))
                        d_column = add_scaled(load(d_weight, row, channels), scratch[0, f], g)
                        store(d_weight, row, add_scaled(d_column, scratch[1, f], q))
                store(d_query, i * heads + h, d_q)

    return differentiate
