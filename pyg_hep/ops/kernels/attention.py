"""Attention over neighbours, forward and backward, with no array of edges by channels.

Edge features never grow to the channel width either. With W the edge weight, q . (W e) is
(W^T q) . e, and the weighted sum of W e is W times the weighted sum of e.

`graph` holds the edges sorted by target, as rows (source, position in the caller's order), and
target i has its columns `ptr[i]` to `ptr[i + 1]`. The weights `alpha` come in that order too.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel, run_in_threads
from pyg_hep.ops.kernels.vector import add_scaled, dot, full, load, store

__all__ = ["backward", "forward"]

# A smaller weight would multiply into denormal numbers, which are very slow.
_LEAST_LOGIT = -60.0


def forward(
    query: NDArray, key: NDArray, value: NDArray, edges: NDArray, attr: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The output (targets, heads, channels), and `alpha`, `ptr` and `graph` for `backward`."""
    targets, heads, channels = query.shape
    ptr, graph = _group_by_target(edges, len(key), targets)
    out, alpha = np.empty(query.shape, query.dtype), np.empty((graph.shape[1], heads), query.dtype)
    compare, mix = _forward_kernels(channels, attr.shape[1], query.dtype)

    def attend(first: int, last: int) -> None:
        compare(first, last, ptr, graph, alpha, attr, weight, query, key)
        own = alpha[ptr[first] : ptr[last]]
        np.exp(own, out=own)  # NumPy's is vectorised, and numba's is not
        mix(first, last, ptr, graph, alpha, attr, weight, value, out)

    run_in_threads(attend, targets, 2 * alpha.size * channels)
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


# Vector widths must be constants, so each pair of widths is compiled, and cached, on first use.
@cache
def _forward_kernels(channels: int, features: int, dtype: np.dtype) -> tuple[Any, Any]:
    def compare(
        first: int,
        last: int,
        ptr: NDArray,
        graph: NDArray,
        alpha: NDArray,
        attr: NDArray,
        weight: NDArray,
        query: NDArray,
        key: NDArray,
    ) -> None:
        """Fill `alpha` with the logits, less the largest of each softmax."""
        real = query.dtype.type
        scale, scratch = real(channels**-0.5), np.empty(features, query.dtype)
        for i in range(first, last):
            start, stop = np.uint64(ptr[i]), np.uint64(ptr[i + 1])
            for h in range(query.shape[1]):
                q, largest = load(query, (i, h), channels), real(-np.inf)
                if features:
                    for f in range(features):
                        scratch[f] = dot(q, load(weight, (h, f), channels))
                    query_attr = load(scratch, 0, features)
                for e in range(start, stop):
                    logit = dot(q, load(key, (graph[0, e], h), channels))
                    if features:
                        logit += dot(query_attr, load(attr, graph[1, e], features))
                    alpha[e, h], largest = logit, logit if logit > largest else largest
                for e in range(start, stop):
                    logit = (alpha[e, h] - largest) * scale
                    alpha[e, h] = real(-np.inf) if logit < _LEAST_LOGIT else logit

    def mix(
        first: int,
        last: int,
        ptr: NDArray,
        graph: NDArray,
        alpha: NDArray,
        attr: NDArray,
        weight: NDArray,
        value: NDArray,
        out: NDArray,
    ) -> None:
        """Normalise `alpha`, and sum the values with it."""
        zero, one = value.dtype.type(0), value.dtype.type(1)
        scratch = np.empty(features, value.dtype)
        for i in range(first, last):
            start, stop = np.uint64(ptr[i]), np.uint64(ptr[i + 1])
            for h in range(out.shape[1]):
                total, mixed = zero, full(zero, channels)
                for e in range(start, stop):
                    total += alpha[e, h]
                inverse = one / total
                if features:
                    mixed_attr = full(zero, features)
                for e in range(start, stop):
                    alpha[e, h] = share = alpha[e, h] * inverse
                    mixed = add_scaled(mixed, share, load(value, (graph[0, e], h), channels))
                    if features:
                        mixed_attr = add_scaled(
                            mixed_attr, share, load(attr, graph[1, e], features)
                        )
                if features:
                    store(scratch, 0, mixed_attr)
                    for f in range(features):
                        mixed = add_scaled(mixed, scratch[f], load(weight, (h, f), channels))
                store(out, (i, h), mixed)

    return kernel(compare, *_signature(dtype, 2)), kernel(mix, *_signature(dtype, 2))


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
        zero, scale = query.dtype.type(0), query.dtype.type(channels**-0.5)
        d_alpha, scratch = np.empty(len(alpha), query.dtype), np.empty((2, features), query.dtype)
        for i in range(len(query)):
            start, stop = np.uint64(ptr[i]), np.uint64(ptr[i + 1])
            for head in range(first_head, last_head):
                h = np.uint64(head)
                q, g = load(query, (i, head), channels), load(grad, (i, head), channels)
                if features:
                    for f in range(features):
                        column = load(weight, (head, f), channels)
                        scratch[0, f], scratch[1, f] = dot(q, column), dot(g, column)
                    query_attr, grad_attr = load(scratch, 0, features), load(scratch, 1, features)
                    mixed_attr = logit_attr = full(zero, features)
                mean = zero
                for e in range(start, stop):
                    slope = dot(g, load(value, (graph[0, e], head), channels))
                    if features:
                        slope += dot(grad_attr, load(attr, graph[1, e], features))
                    d_alpha[e - start] = slope
                    mean += alpha[e, h] * slope
                d_q = full(zero, channels)
                for e in range(start, stop):
                    row, share = (graph[0, e], head), alpha[e, h]
                    d_logit = share * (d_alpha[e - start] - mean) * scale
                    d_q = add_scaled(d_q, d_logit, load(key, row, channels))
                    store(d_key, row, add_scaled(load(d_key, row, channels), d_logit, q))
                    store(d_value, row, add_scaled(load(d_value, row, channels), share, g))
                    if features:
                        own_attr = load(attr, graph[1, e], features)
                        mixed_attr = add_scaled(mixed_attr, share, own_attr)
                        logit_attr = add_scaled(logit_attr, d_logit, own_attr)
                        if d_attr.shape[1]:
                            d_e = add_scaled(full(zero, features), share, grad_attr)
                            store(d_attr, (head, graph[1, e]), add_scaled(d_e, d_logit, query_attr))
                if features:
                    store(scratch, 0, mixed_attr)
                    store(scratch, 1, logit_attr)
                    for f in range(features):
                        row = head, f
                        d_q = add_scaled(d_q, scratch[1, f], load(weight, row, channels))
                        d_column = add_scaled(load(d_weight, row, channels), scratch[0, f], g)
                        store(d_weight, row, add_scaled(d_column, scratch[1, f], q))
                store(d_query, (i, head), d_q)

    return kernel(differentiate, *_signature(dtype, 9))
