r"""Dot-product attention over each node's neighbours.

For target :math:`i`, source :math:`j`, edge features :math:`e_{ij}` and :math:`C` channels a head:

.. math::
    \alpha_{ij} = \mathrm{softmax}_j \, q_i^\top (k_j + W e_{ij}) / \sqrt{C}, \qquad
    h_i = \sum_j \alpha_{ij} (v_j + W e_{ij})
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from pyg_hep.ops.backend import at_least_float32, use_kernel
from pyg_hep.ops.kernels import attention as kernels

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
    source, target = edge_index[0], edge_index[1]
    if not use_kernel(query):
        pairs = query[target], key[source], value[source]
        messages, _ = attention_messages(*pairs, target, query.size(0), edge_attr, edge_weight)
        return messages.new_zeros(query.shape).index_add(0, target.long(), messages)

    heads, channels = query.shape[1:]
    if edge_attr is None or edge_weight is None:
        edge_attr = query.new_empty(edge_index.size(1), 0)
        edge_weight = query.new_empty(heads * channels, 0)
    weight = edge_weight.reshape(heads, channels, edge_attr.size(1)).transpose(1, 2)
    dtype = torch.promote_types(query.dtype, torch.float32)
    q, k, v, attr, weight = (t.to(dtype) for t in (query, key, value, edge_attr, weight))
    return _forward_kernel(q, k, v, edge_index.long(), attr, weight)[0].to(query.dtype)


def attention_messages(
    query_i: Tensor,
    key_j: Tensor,
    value_j: Tensor,
    target: Tensor,
    num_targets: int | None,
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
    alpha = softmax(logits, target.long(), num_nodes=num_targets)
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


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@torch.library.custom_op("pyg_hep::neighbor_attention", mutates_args=(), device_types="cpu")
def _forward_kernel(
    query: Tensor, key: Tensor, value: Tensor, edges: Tensor, attr: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    out, alpha = kernels.forward(*_arrays(query, key, value, edges, attr, weight))
    return torch.from_numpy(out), torch.from_numpy(alpha)


@_forward_kernel.register_fake
def _(
    query: Tensor, key: Tensor, value: Tensor, edges: Tensor, attr: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(edges.size(1), query.size(1))


@torch.library.custom_op(
    "pyg_hep::neighbor_attention_backward", mutates_args=(), device_types="cpu"
)
def _backward_kernel(
    grad: Tensor,
    alpha: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edges: Tensor,
    attr: Tensor,
    weight: Tensor,
    attr_needs_grad: bool,
) -> list[Tensor]:
    arrays = _arrays(grad, alpha, query, key, value, edges, attr, weight)
    gradients = kernels.backward(attr_needs_grad, *arrays)
    return [torch.from_numpy(gradient) for gradient in gradients]


@_backward_kernel.register_fake
def _(
    grad: Tensor,
    alpha: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edges: Tensor,
    attr: Tensor,
    weight: Tensor,
    attr_needs_grad: bool,
) -> list[Tensor]:
    attr = attr if attr_needs_grad else attr[:0]
    return [tensor.new_empty(tensor.shape) for tensor in (query, key, value, attr, weight)]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs)


def _differentiate(ctx: Any, grad: Tensor, _grad_alpha: Tensor) -> tuple[Tensor | None, ...]:
    attr_needs_grad = ctx.needs_input_grad[4]
    query, key, value, attr, weight = _backward_kernel(grad, *ctx.saved_tensors, attr_needs_grad)
    return query, key, value, None, attr if attr_needs_grad else None, weight


_forward_kernel.register_autograd(_differentiate, setup_context=_save)
