"""How torch's operators become ONNX's, where the exporter has no way, or a slow one."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset20 as op

__all__ = ["TRANSLATIONS"]


def _integers(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _attention(query: Any, key: Any, value: Any, mask: Any = None) -> Any:
    """Every row of our masks allows something, which spares the exporter's slow guard for NaN."""
    scale = op.CastLike(op.Constant(value_float=query.shape[-1] ** -0.5), query)
    logits = op.MatMul(op.Mul(query, scale), op.Transpose(key, perm=[0, 1, 3, 2]))
    if mask is not None:
        forbidden = op.CastLike(op.Not(mask), query)
        logits = op.Add(logits, op.Mul(forbidden, op.Constant(value_float=-1e30)))
    return op.MatMul(op.Softmax(logits, axis=-1), value)


def _is_in(elements: Any, others: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    assert not invert
    equal = op.Cast(op.Equal(op.Unsqueeze(elements, _integers(-1)), others), to=TensorProto.INT32)
    return op.Cast(op.ReduceMax(equal, _integers(-1), keepdims=0), to=TensorProto.BOOL)


def _bucketize(values: Any, edges: Any, out_int32: bool = False, right: bool = False) -> Any:
    compare = op.LessOrEqual if right else op.Less
    passed = compare(edges, op.Unsqueeze(values, _integers(-1)))
    dtype = TensorProto.INT32 if out_int32 else TensorProto.INT64
    return op.ReduceSum(op.Cast(passed, to=dtype), _integers(-1), keepdims=0)


def _index_select(values: Any, dim: int, index: Any) -> Any:
    """The exporter would reshape every index, and in a loop each operator counts."""
    rows = index if len(index.shape) else op.Unsqueeze(index, _integers(0))
    return _take(values, rows) if len(values.shape) == 1 else op.Gather(values, rows, axis=dim)


def _take(values: Any, index: Any) -> Any:
    """For single numbers, GatherElements is several times as fast as Gather."""
    flat = values if len(values.shape) == 1 else op.Reshape(values, _integers(-1))
    return op.GatherElements(flat, index) if len(index.shape) == 1 else op.Gather(flat, index)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.bucketize.Tensor: _bucketize,
    torch.ops.aten.index_select.default: _index_select,
    torch.ops.aten.isin.Tensor_Tensor: _is_in,
    torch.ops.aten.scaled_dot_product_attention.default: _attention,
    torch.ops.aten.take.default: _take,
}
