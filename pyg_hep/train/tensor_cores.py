"""A setting of the whole process that makes training faster, and is undone afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

__all__ = ["tensor_cores_allowed"]


@contextmanager
def tensor_cores_allowed() -> Iterator[None]:
    """Let a GPU multiply in TensorFloat-32, which is precise enough to train with."""
    matmul = torch.backends.cuda.matmul
    with ExitStack() as stack:
        # Torch raises if the caller has made a choice through its newer setting, which then holds.
        with suppress(RuntimeError):
            stack.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
            matmul.allow_tf32 = True
        yield
