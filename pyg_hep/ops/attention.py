r"""Dot-product attention over each node's neighbours.

For target :math:`i`, source :math:`j`, edge features :math:`e_{ij}` and :math:`C` channels per
head:

.. math::
    \alpha_{ij} = \mathrm{softmax}_j \, q_i^\top (k_j + W e_{ij}) / \sqrt{C}, \qquad
    h_i = \sum_j \alpha_{ij} (v_j + W e_{ij})
"""

from typing import Any

import torch
from torch import Tensor

from pyg_hep.ops.backend import (
    at_least_float32,
    gradients_of,
    is_plain_backward,
    kernel_op,
    use_kernel,
    use_triton,
)
from pyg_hep.ops.kernels import attention as kernels
from pyg_hep.ops.segments import segment_softmax, segment_sum
from pyg_hep.translatable import translatable

__all__ = ["attention_messages", "neighbor_attention"]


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
    return _by_kernel(query, key, value, edge_index, edge_attr, edge_weight)


@translatable
def _definition(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    source = edge_index[0]
    target = edge_index[1]
    targets = query.size(0)
    query_i = query.index_select(0, target)
    key_j = key.index_select(0, source)
    value_j = value.index_select(0, source)
    messages, _ = attention_messages(
        query_i, key_j, value_j, target, targets, edge_attr, edge_weight
    )
    return segment_sum(messages, target, targets)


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
        key_j = key_j + edge
        value_j = value_j + edge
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


def _by_kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    """Kernels take one dtype, and always edge features, with their weight as (H, F, C)."""
    given_dtype = query.dtype
    query = at_least_float32(query)
    dtype = query.dtype
    _, heads, channels = query.shape
    if edge_attr is None or edge_weight is None:
        attr = query.new_empty(edge_index.shape[1], 0)
        weight = query.new_empty(heads, 0, channels)
    else:
        attr = _cast(edge_attr, dtype)
        weight = _cast(edge_weight.reshape(heads, channels, attr.shape[1]).mT, dtype)
    out = _forward_op(query, _cast(key, dtype), _cast(value, dtype), edge_index, attr, weight)[0]
    return _cast(out, given_dtype)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` is slow to find that it has nothing to do, which counts on one event."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _dense_rows(tensor: Tensor) -> Tensor:
    """Kernels take a slice of a wider table as it is, if each row is in one piece."""
    strides = tensor.stride()
    dense = strides[-1] == 1 and (len(strides) == 2 or strides[1] == tensor.shape[2])
    return tensor if dense else tensor.contiguous()


def _run(name: str, *arguments: Any) -> list[Tensor]:
    """Call a kernel on the device of its last argument."""
    if arguments[-1].is_cpu:
        arrays = [a.numpy(force=a.requires_grad) if isinstance(a, Tensor) else a for a in arguments]
        return list(map(torch.from_numpy, getattr(kernels, name)(*arrays)))
    from pyg_hep.ops.kernels import attention_cuda

    with torch.autocast("cuda", enabled=False):
        return list(getattr(attention_cuda, name)(*arguments))


def _forward(
    query: Tensor, key: Tensor, value: Tensor, edges: Tensor, attr: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, and for the backward pass the attention weights and the edges by target."""
    nodes = map(_dense_rows, (query, key, value))
    edge_terms = map(_dense_rows, (attr, weight))
    out, alpha, ptr, graph = _run("forward", *nodes, edges.contiguous(), *edge_terms)
    return out, alpha, ptr, graph


def _fake_forward(query: Tensor, _key: Tensor, _value: Tensor, edges: Tensor, *_: Tensor) -> Any:
    alpha = query.new_empty(edges.size(1), query.size(1))
    ptr = edges.new_empty(query.size(0) + 1)
    return query.new_empty(query.shape), alpha, ptr, edges.new_empty(edges.shape)


def _backward(attr_needs_grad: bool, grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    alpha, ptr, graph, *inputs = saved
    dense_inputs = map(_dense_rows, inputs)
    return _run("backward", attr_needs_grad, _dense_rows(grad), alpha, ptr, graph, *dense_inputs)


def _fake_backward(attr_needs_grad: bool, _grad: Tensor, saved: list[Tensor]) -> list[Tensor]:
    query, key, value, attr, weight = saved[3:]
    attr = attr if attr_needs_grad else attr[:0]
    return [tensor.new_empty(tensor.shape) for tensor in (query, key, value, attr, weight)]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    query, key, value, edges, attr, weight = inputs
    _out, alpha, ptr, graph = output
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(alpha, ptr, graph, query, key, value, attr, weight, edges)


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
    d_query, d_key, d_value, d_attr, d_weight = gradients
    return d_query, d_key, d_value, None, d_attr if attr_needs_grad else None, d_weight


_forward_op = kernel_op("neighbor_attention", _forward, _fake_forward, _save, _differentiate)
_backward_op = kernel_op("neighbor_attention_backward", _backward, _fake_backward)
