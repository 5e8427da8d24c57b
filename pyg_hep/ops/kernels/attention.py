"""Attention over neighbours, forward and backward, with no array of edges by channels.

Edge features never grow to the channel width either. With W the edge weight, q . (W e) is
(W^T q) . e, and the weighted sum of W e is W times the weighted sum of e.

`graph` holds the edges sorted by target, as rows (source, position in the caller's order), and
target i has its columns `ptr[i]` to `ptr[i + 1]`. The weights `alpha` come in that order too.

Dot products are left unfinished in the rows of `partials`, and are then finished eight at a time.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

import pyg_hep.ops.kernels.arithmetic  # noqa: F401, since it gives vectors their operators
from pyg_hep.ops.kernels.runtime import kernel, run_in_threads
from pyg_hep.ops.kernels.vector import (
    PARTIAL_LANES,
    add_scaled,
    dot,
    finish_dots,
    full,
    least,
    load,
    partial_dot,
    store,
    where_less,
)

__all__ = ["backward", "forward"]

# A smaller weight would multiply into denormal numbers, which are very slow.
_LEAST_LOGIT = -60.0
_EIGHT_PARTIALS = PARTIAL_LANES**2


def forward(
    query: NDArray, key: NDArray, value: NDArray, edges: NDArray, attr: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The output (targets, heads, channels), and `alpha`, `ptr` and `graph` for `backward`."""
    targets, heads, channels = query.shape
    ptr, graph = _group_by_target(edges, len(key), targets)
    out = np.empty(query.shape, query.dtype)
    alpha = np.empty((graph.shape[1], heads), query.dtype)
    function = _forward_kernel(channels, attr.shape[1], query.dtype)
    arrays = ptr, graph, alpha, attr, weight, query, key, value, out
    run_in_threads(function, targets, 2 * alpha.size * channels, *arrays)
    return out, alpha, ptr, graph


def backward(
    attr_needs_grad: bool,
    grad: NDArray,
    alpha: NDArray,
    ptr: NDArray,
    graph: NDArray,
    query: NDArray,
    key: NDArray,
    value: NDArray,
    attr: NDArray,
    weight: NDArray,
) -> list[NDArray]:
    """Gradients of query, key, value, attr (empty unless needed) and weight."""
    heads, channels = query.shape[1:]
    d_query = np.empty(query.shape, query.dtype)
    d_key, d_value, d_weight = (np.zeros(a.shape, a.dtype) for a in (key, value, weight))
    d_attr = np.empty((heads, len(attr) * attr_needs_grad, attr.shape[1]), attr.dtype)
    function = _backward_kernel(channels, attr.shape[1], query.dtype)
    inputs = ptr, graph, alpha, attr, weight, grad, query, key, value
    outputs = d_query, d_key, d_value, d_attr, d_weight
    # Threads take whole heads, so that no two add to the same source.
    run_in_threads(function, heads, 4 * alpha.size * channels, *inputs, *outputs)
    return [d_query, d_key, d_value, d_attr.sum(0) if attr_needs_grad else d_attr[0], d_weight]


@kernel
def _group_by_target(edges: NDArray, sources: int, targets: int) -> tuple[NDArray, NDArray]:
    """A counting sort."""
    ptr = np.zeros(targets + 2, np.int64)
    for edge in range(edges.shape[1]):
        if not (0 <= edges[0, edge] < sources and 0 <= edges[1, edge] < targets):
            raise IndexError("edge_index names a node that does not exist")
        ptr[np.uint64(edges[1, edge] + 2)] += 1
    for target in range(targets):
        ptr[target + 2] += ptr[target + 1]
    graph = np.empty(edges.shape, np.int64)
    for edge in range(edges.shape[1]):
        next_free = np.uint64(edges[1, edge] + 1)
        slot = np.uint64(ptr[next_free])
        graph[0, slot], graph[1, slot] = edges[0, edge], edge
        ptr[next_free] += 1
    return ptr[:-1], graph


def _signature(dtype: np.dtype, node_arrays: int) -> list[Any]:
    """Arrays by node may be slices of a wider one. Naming that spares a compilation a layout."""
    real, index = numba.from_dtype(dtype), numba.int64
    shared = [index, index, index[::1], index[:, ::1], real[:, ::1], real[:, :]]
    return [*shared, *[real[:, :, :]] * (1 + node_arrays)]


@kernel
def _scratch_rows(ptr: NDArray, features: int) -> int:
    """Enough for the features, or for the edges of any target, in whole vectors."""
    rows = features
    for target in range(len(ptr) - 1):
        rows = max(rows, ptr[target + 1] - ptr[target])
    return rows + PARTIAL_LANES


# Vector widths must be constants, so each pair of widths is compiled, and cached, on first use.
@cache
def _forward_kernel(channels: int, features: int, dtype: np.dtype) -> Any:
    attr_width = max(features, 1)  # no vector is empty, even if it goes unused

    def attend(
        first: int,
        last: int,
        ptr: NDArray,
        graph: NDArray,
        alpha: NDArray,
        attr: NDArray,
        weight: NDArray,
        query: NDArray,
        key: NDArray,
        value: NDArray,
        out: NDArray,
    ) -> None:
        real = query.dtype.type
        heads = query.shape[1]
        rows = _scratch_rows(ptr, features)
        partials = np.zeros((rows, PARTIAL_LANES), query.dtype)
        scratch = np.zeros(rows, query.dtype)
        shares = np.zeros((heads, rows), query.dtype)
        lane = load(np.arange(PARTIAL_LANES).astype(query.dtype), 0, PARTIAL_LANES)
        zeros = full(real(0), PARTIAL_LANES)
        never = zeros - np.inf

        # Inner functions are inlined, which spares the reference counting of array arguments.
        def compare(i: int, head: int, start: int, degree: int) -> None:
            """Put the logits in `shares`."""
            q = load(query, (i, head), channels)
            for f in range(features):
                store(partials, f, partial_dot(q, load(weight, (head, f), channels)))
            for f in range(0, features, PARTIAL_LANES):
                store(scratch, f, finish_dots(load(partials, f, _EIGHT_PARTIALS)))
            query_attr = load(scratch, 0, attr_width)
            for n in range(degree):
                edge = np.uint64(start + n)
                terms = partial_dot(q, load(key, (graph[0, edge], head), channels))
                if features:
                    terms = terms + partial_dot(query_attr, load(attr, graph[1, edge], attr_width))
                store(partials, n, terms)
            for n in range(0, degree, PARTIAL_LANES):
                logits = finish_dots(load(partials, n, _EIGHT_PARTIALS))
                store(shares, (head, n), where_less(lane, zeros + (degree - n), logits, never))

        def soften(head: int, degree: int) -> None:
            """Turn the logits into the numerators of their softmax."""
            largest = never
            for n in range(0, degree, PARTIAL_LANES):
                largest = load(shares, (head, n), PARTIAL_LANES).maximum(largest)
            shift = least(0 - largest)
            for n in range(0, degree, PARTIAL_LANES):
                logits = (load(shares, (head, n), PARTIAL_LANES) + shift) * channels**-0.5
                share = logits.exp() + 0 * logits  # the series alone would hide a NaN
                store(shares, (head, n), where_less(logits, zeros + _LEAST_LOGIT, zeros, share))

        def mix(i: int, head: int, start: int, degree: int) -> None:
            h = np.uint64(head)
            total = real(0)
            mixed = full(real(0), channels)
            mixed_attr = full(real(0), attr_width)
            for n in range(degree):
                edge = np.uint64(start + n)
                share = shares[h, np.uint64(n)]
                total += share
                mixed = add_scaled(mixed, share, load(value, (graph[0, edge], head), channels))
                if features:
                    own_attr = load(attr, graph[1, edge], attr_width)
                    mixed_attr = add_scaled(mixed_attr, share, own_attr)
            store(scratch, 0, mixed_attr)
            for f in range(features):
                mixed = add_scaled(mixed, scratch[f], load(weight, (head, f), channels))
            inverse = real(1) / total if degree else real(0)
            store(out, (i, head), mixed * inverse)
            for n in range(degree):
                alpha[np.uint64(start + n), h] = shares[h, np.uint64(n)] * inverse

        # Heads do not wait for each other's results, so the processor can overlap them.
        for i in range(first, last):
            start = ptr[i]
            degree = ptr[i + 1] - start
            for head in range(heads):
                compare(i, head, start, degree)
            for head in range(heads):
                soften(head, degree)
            for head in range(heads):
                mix(i, head, start, degree)

    return kernel(attend, *_signature(dtype, 4))


@cache
def _backward_kernel(channels: int, features: int, dtype: np.dtype) -> Any:
    def differentiate(
        first_head: int,
        last_head: int,
        ptr: NDArray,
        graph: NDArray,
        alpha: NDArray,
        attr: NDArray,
        weight: NDArray,
        grad: NDArray,
        query: NDArray,
        key: NDArray,
        value: NDArray,
        d_query: NDArray,
        d_key: NDArray,
        d_value: NDArray,
        d_attr: NDArray,
        d_weight: NDArray,
    ) -> None:
        zero = query.dtype.type(0)
        scale = query.dtype.type(channels**-0.5)
        rows = _scratch_rows(ptr, features)
        partials = np.zeros((rows, PARTIAL_LANES), query.dtype)
        slopes = np.zeros(rows, query.dtype)
        scratch = np.zeros((2, features), query.dtype)

        def finish(count: int) -> None:
            for n in range(0, count, PARTIAL_LANES):
                store(slopes, n, finish_dots(load(partials, n, _EIGHT_PARTIALS)))

        for i in range(len(query)):
            start = ptr[i]
            degree = ptr[i + 1] - start
            for head in range(first_head, last_head):
                h = np.uint64(head)
                g = load(grad, (i, head), channels)
                if features:
                    for f in range(features):
                        store(partials, f, partial_dot(g, load(weight, (head, f), channels)))
                    finish(features)
                    grad_attr = load(slopes, 0, features)
                    mixed_attr = logit_attr = full(zero, features)

                # The values' gradient, and the slope of the loss in each attention weight.
                for n in range(degree):
                    edge = np.uint64(start + n)
                    row = graph[0, edge], head
                    share = alpha[edge, h]
                    terms = partial_dot(g, load(value, row, channels))
                    store(d_value, row, add_scaled(load(d_value, row, channels), share, g))
                    if features:
                        own_attr = load(attr, graph[1, edge], features)
                        terms = terms + partial_dot(grad_attr, own_attr)
                        mixed_attr = add_scaled(mixed_attr, share, own_attr)
                    store(partials, n, terms)
                finish(degree)
                mean = zero
                for n in range(np.uint64(degree)):
                    mean += alpha[np.uint64(start) + n, h] * slopes[n]

                # Back through the softmax, after which `slopes` are those in the logits.
                q = load(query, (i, head), channels)
                d_q = full(zero, channels)
                for n in range(np.uint64(degree)):
                    edge = np.uint64(start) + n
                    row = graph[0, edge], head
                    slopes[n] = slope = alpha[edge, h] * (slopes[n] - mean) * scale
                    d_q = add_scaled(d_q, slope, load(key, row, channels))
                    store(d_key, row, add_scaled(load(d_key, row, channels), slope, q))
                    if features:
                        own_attr = load(attr, graph[1, edge], features)
                        logit_attr = add_scaled(logit_attr, slope, own_attr)

                if features:
                    store(scratch, 0, mixed_attr)
                    store(scratch, 1, logit_attr)
                    for f in range(features):
                        row = head, f
                        d_q = add_scaled(d_q, scratch[1, f], load(weight, row, channels))
                        d_column = add_scaled(load(d_weight, row, channels), scratch[0, f], g)
                        store(d_weight, row, add_scaled(d_column, scratch[1, f], q))
                    if d_attr.shape[1]:
                        for f in range(features):
                            scratch[0, f] = dot(q, load(weight, (head, f), channels))
                        query_attr = load(scratch, 0, features)
                        for n in range(degree):
                            d_own = grad_attr * alpha[start + n, head] + query_attr * slopes[n]
                            store(d_attr, (head, graph[1, start + n]), d_own)
                store(d_query, (i, head), d_q)

    return kernel(differentiate, *_signature(dtype, 9))
