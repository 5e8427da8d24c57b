"""Where a model runs."""

import torch

from pyg_hep.errors import InputError

__all__ = ["choose_device"]


def choose_device(name: str | None = None) -> torch.device:
    """`cpu`, `cuda` or `cuda:N`. The default is the GPU, if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    offered = ["cpu", *["cuda"] * bool(gpus), *gpus]
    if name not in offered:
        raise InputError(f"there is no device {name}; this machine has {', '.join(offered)}")
    return torch.device(name)
