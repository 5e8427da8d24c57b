"""Chooses between an op's kernel and its plain-torch definition."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd import forward_ad

from pyg_hep.translatable import is_traced

__all__ = [
    "as_array",
    "at_least_float32",
    "gradients_of",
    "is_hooked",
    "is_plain_backward",
    "is_transformed",
    "kernel_op",
    "kernels_allowed",
    "plain_torch",
    "use_eager_kernel",
    "use_kernel",
    "use_triton",
]

_kernels_enabled = True
# Triton comes with torch's CUDA builds, and needs a C compiler and Python's headers.
_HAS_TRITON = bool(
    find_spec("triton")
    and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
    and os.path.isfile(os.path.join(sysconfig.get_path("include"), "Python.h"))
)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Run every op's plain-torch definition, in all threads."""
    global _kernels_enabled
    previous = _kernels_enabled
    _kernels_enabled = False
    try:
        yield
    finally:
        _kernels_enabled = previous


def kernels_allowed() -> bool:
    """A recorded graph could not call a kernel, and `torch.func` could not transform one."""
    return _kernels_enabled and not (is_traced() or is_transformed())


def is_transformed() -> bool:
    """Whether tensors may carry tangents or a batch axis, which a kernel would not see."""
    if torch.compiler.is_compiling():
        return False
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def is_plain_backward(grad: Tensor) -> bool:
    """Whether a gradient is neither differentiated again, nor one of a batch of gradients."""
    if torch.is_grad_enabled():
        return False
    return torch.compiler.is_compiling() or not torch._C._functorch.is_legacy_batchedtensor(grad)


def gradients_of(
    definition: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> Sequence[Tensor]:
    """The backward pass of an op's definition, for when `is_plain_backward` is false."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(definition(*inputs), inputs, grad, create_graph=again)


def use_kernel(tensor: Tensor) -> bool:
    """Whether a CPU kernel may process `tensor`."""
    return tensor.is_cpu and kernels_allowed()


def use_eager_kernel(table: Tensor) -> bool:
    """Whether a float32 kernel may, that has no gradient and is unknown to `torch.compile`."""
    if torch.compiler.is_compiling() or (table.requires_grad and torch.is_grad_enabled()):
        return False
    return table.dtype == torch.float32 and use_kernel(table)


def is_hooked(module: nn.Module) -> bool:
    """Whether a hook of torch's waits for the module to be called."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def use_triton(tensor: Tensor) -> bool:
    """Whether a Triton kernel may. They work in float32, and add in no fixed order."""
    if not (_HAS_TRITON and tensor.is_cuda and tensor.dtype != torch.float64):
        return False
    return kernels_allowed() and not torch.are_deterministic_algorithms_enabled()


def kernel_op(
    name: str,
    function: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register `function` as a `torch.library.custom_op`, for `torch.compile` to call.

    Eager calls go around the dispatcher, which takes longer than a kernel does on one event.
    """
    op = torch.library.custom_op(f"pyg_hep::{name}", function, mutates_args=())
    op.register_fake(fake)
    with_gradient = function
    if save is not None and backward is not None:
        op.register_autograd(backward, setup_context=save)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = function(*inputs)
            save(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        with_gradient = type(name, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*inputs)
        tracks_gradients = backward is not None and torch.is_grad_enabled()
        if tracks_gradients and any(getattr(x, "requires_grad", False) for x in inputs):
            return with_gradient(*inputs)
        return function(*inputs)

    return call


def as_array(tensor: Tensor) -> NDArray:
    """The contiguous array of a tensor, on the host."""
    tensor = tensor if tensor.is_contiguous() else tensor.contiguous()
    return tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu)


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widen integers and half precision to float32, and keep float64."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()
