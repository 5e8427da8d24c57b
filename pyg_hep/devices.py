"""Where a model runs."""

import warnings

import torch

from pyg_hep.errors import InputError

__all__ = ["choose_device", "usable_gpus"]


def usable_gpus() -> int:
    """The number of GPUs that work. Torch's own count includes those with too old a driver."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(name: str | None = None) -> torch.device:
    """`cpu`, `cuda` or `cuda:N`. The default is the GPU, if there is one."""
    gpus = usable_gpus()
    offered = ["cpu"]
    if gpus:
        offered.append("cuda")
        offered += [f"cuda:{number}" for number in range(gpus)]
    name = name or ("cuda" if gpus else "cpu")
    if name not in offered:
        raise InputError(f"there is no device {name}; this machine has {', '.join(offered)}")
    return torch.device(name)
