r"""Dot-product attention over each node's neighbours.

For target :math:`i`, source :math:`j`, edge features :math:`e_{ij}` and :math:`C` channels a head:

.. math::
    \alpha_{ij} = \mathrm{softmax}_j \, q_i^\top (k_j + W e_{ij}) / \sqrt{C}, \qquad
    h_i = \sum_j \alpha_{ij} (v_j + W e_{ij})
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_hep.ops.backend import (
    at_least_float32,
    gradients_of,
    is_plain_backward,
    kernel_op,
    use_kernel,
    use_triton,
)
from pyg_hep.ops.kernels import attention as kernels
from pyg_hep.ops.segments import segment_softmax, segment_sum, side_by_side

__all__ = ["attention_messages", "few_nodes", "neighbor_attention"]

_few_nodes = False


@contextmanager
def few_nodes() -> Iterator[None]:
    """Let an export multiply all pairs of nodes, which beats gathering if most pairs are edges."""
    global _few_nodes
    previous, _few_nodes = _few_nodes, True
    try:
        yield
    finally:
        _few_nodes = previous


def neighbor_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """Attend from each target to its sources. A target with none gets zeros.

    Args:
        query: Targets, (N, H, C).
        key: Sources, (M, H, C).
        value: Sources, (M, H, C).
        edge_index: Rows (source, target), (2, E), in any order.
        edge_attr: Edge features, (E, F).
        edge_weight: Their projection W, (H * C, F), as a linear layer stores it.

    Returns:
        (N, H, C).
    """
    _check_shapes(query, key, value, edge_index, edge_attr, edge_weight)
    edge_index = edge_index if edge_index.dtype == torch.long else edge_index.long()
    if not (use_kernel(query) or use_triton(query)):
        return _definition(query, key, value, edge_index, edge_attr, edge_weight)
    dtype, (heads, channels) = query.dtype, query.shape[1:]
    query = at_least_float32(query)
    if edge_attr is None or edge_weight is None:
        attr, weight = query.new_empty(edge_index.size(1), 0), query.new_empty(heads, 0, channels)
    else:
        attr, weight = edge_attr, edge_weight.reshape(heads, channels, edge_attr.size(1)).mT
    key, value, attr, weight = (
        tensor if tensor.dtype == query.dtype else tensor.to(query.dtype)
        for tensor in (key, value, attr, weight)
    )
    out = _forward_op(query, key, value, edge_index, attr, weight)[0]
    return out if out.dtype == dtype else out.to(dtype)


def _definition(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edges: Tensor,
    attr: Tensor | None,
    weight: Tensor | None,
) -> Tensor:
    source, target = edges[0], edges[1]
    if torch.compiler.is_exporting():
        return _by_table(query, key, value, source, target, attr, weight)
    pairs = (
        query.index_select(0, target),
        key.index_select(0, source),
        value.index_select(0, source),
    )
    messages, _ = attention_messages(*pairs, target, query.size(0), attr, weight)
    return segment_sum(messages, target, query.size(0))


def _by_table(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    source: Tensor,
    target: Tensor,
    attr: Tensor | None,
    weight: Tensor | None,
) -> Tensor:
    """With each target's edges side by side, so ONNX Runtime can multiply and need not scatter."""
    edge, real = side_by_side(target, query.size(0))
    neighbor, channels = pad(source, (0, 1)).index_select(0, edge.flatten()), query.size(2)
    query, key, value = (rows.transpose(0, 1) for rows in (query * channels**-0.5, key, value))
    real = real.to(query.dtype)
    if _few_nodes:
        neighbor = neighbor.view_as(edge).expand(query.size(0), -1, -1)
        logits = (pairs := query @ key.mT).gather(2, neighbor)
    else:
        key, value = (r.index_select(1, neighbor).unflatten(1, edge.shape) for r in (key, value))
        logits = (query.unsqueeze(2) @ key.mT).squeeze(2)
    if attr is not None and weight is not None:
        attr = pad(attr, (0, 0, 0, 1)).index_select(0, edge.flatten()).unflatten(0, edge.shape)
        weight = weight.view(query.size(0), channels, -1)
        logits = logits + ((query @ weight).transpose(0, 1) @ attr.mT).transpose(0, 1)
    alpha = (logits + (real - 1) * 1e30).softmax(dim=2) * real
    if _few_nodes:
        out = torch.zeros_like(pairs).scatter_add(2, neighbor, alpha) @ value
    else:
        out = (alpha.unsqueeze(2) @ value).squeeze(2)
    if attr is not None and weight is not None:
        out = out + (alpha.transpose(0, 1) @ attr).transpose(0, 1) @ weight.mT
    return out.transpose(0, 1)


def attention_messages(
    query_i: Tensor,
    key_j: Tensor,
    value_j: Tensor,
    target: Tensor,
    num_targets: int,
    edge_attr: Tensor | None = None,
    edge_weight: Tensor | None = None,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The definition, edge by edge: messages (E, H, C) and attention weights (E, H)."""
    dtype = value_j.dtype
    if edge_attr is not None and edge_weight is not None:
        edge = (edge_attr.to(edge_weight.dtype) @ edge_weight.T).view_as(key_j)
        key_j, value_j = key_j + edge, value_j + edge
    # Half-precision logits overflow.
    logits = (at_least_float32(query_i) * key_j).sum(dim=-1) * query_i.size(-1) ** -0.5
    alpha = segment_softmax(logits, target.long(), num_targets)
    kept = torch.nn.functional.dropout(alpha, dropout) if dropout else alpha
    return (value_j * kept.unsqueeze(-1)).to(dtype), alpha


def _check_shapes(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    edge_weight: Tensor | None,
) -> None:
    """The kernel has no bounds checks of its own."""
    if query.dim() != 3 or key.shape[1:] != query.shape[1:] or key.shape != value.shape:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (query, key, value))
        raise ValueError(f"expected query (N, H, C), key and value (M, H, C), got {shapes}")
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        raise ValueError(
            f"expected an integer edge_index of shape (2, E), "
            f"got {edge_index.dtype} of shape {tuple(edge_index.shape)}"
        )
    if (edge_attr is None) != (edge_weight is None):
        raise ValueError("expected both edge_attr and edge_weight, or neither")
    if edge_attr is not None and edge_weight is not None:
        expected = edge_index.size(1), edge_weight.size(1)
        if edge_attr.shape != expected:
            raise ValueError(f"expected edge_attr {expected}, got {tuple(edge_attr.shape)}")


def _dense_rows(tensor: Tensor) -> Tensor:
    """Kernels take a slice of a wider table as it is, if each row is in one piece."""
    strides = tensor.stride()
    dense = strides[-1] == 1 and (len(strides) == 2 or strides[1] == tensor.size(2))
    return tensor if dense else tensor.contiguous()


def _run(name: str, *arguments: Any) -> list[Tensor]:
    """Call a kernel on the device of its last argument."""
    if arguments[-1].is_cpu:
        arrays = (a.numpy(force=a.requires_grad) if isinstance(a, Tensor) else a for a in arguments)
        return [torch.from_numpy(array) for array in getattr(kernels, name)(*arrays)]
    from pyg_hep.ops.kernels import attention_cuda

    with torch.autocast("cuda", enabled=False):
        return list(getattr(attention_cuda, name)(*arguments))


def _forward(
    query: Tensor, key: Tensor, value: Tensor, edges: Tensor, attr: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    query, key, value, attr, weight = map(_dense_rows, (query, key, value, attr, weight))
    out, alpha, ptr, graph = _run("forward", query, key, value, edges.contiguous(), attr, weight)
    return out, alpha, ptr, graph


def _fake_forward(query: Tensor, _key: Tensor, _value: Tensor, edges: Tensor, *_: Tensor) -> Any:
    alpha, ptr = query.new_empty(edges.size(1), query.size(1)), edges.new_empty(query.size(0) + 1)
    return query.new_empty(query.shape), alpha, ptr, edges.new_empty(edges.shape)


def _backward(attr_needs_grad: bool, grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    inputs = map(_dense_rows, saved[3:])
    return _run("backward", attr_needs_grad, _dense_rows(grad), *saved[:3], *inputs)


def _fake_backward(attr_needs_grad: bool, _grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    query, key, value, attr, weight = saved[3:]
    attr = attr if attr_needs_grad else attr[:0]
    return [tensor.new_empty(tensor.shape) for tensor in (query, key, value, attr, weight)]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:], *inputs[:3], *inputs[4:], inputs[3])


def _differentiate(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    *saved, edges = ctx.saved_tensors
    attr_needs_grad = ctx.needs_input_grad[4]
    if grad is None:
        return (None,) * 6
    if not is_plain_backward(grad):

        def define(query: Tensor, key: Tensor, value: Tensor, attr: Tensor, weight: Tensor) -> Any:
            return _definition(query, key, value, edges, attr, weight.mT.flatten(0, 1))

        gradients = gradients_of(define, saved[3:], grad)
    else:
        gradients = _backward_op(attr_needs_grad, grad, saved)
    query, key, value, attr, weight = gradients
    return query, key, value, None, attr if attr_needs_grad else None, weight


_forward_op = kernel_op("neighbor_attention", _forward, _fake_forward, _save, _differentiate)
_backward_op = kernel_op("neighbor_attention_backward", _backward, _fake_backward)
