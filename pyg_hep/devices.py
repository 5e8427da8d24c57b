"""Where a model runs."""

import warnings

import torch

from pyg_hep.errors import InputError

__all__ = ["choose_device", "usable_gpus"]


def usable_gpus() -> int:
    """How many there are. Torch also counts those whose driver is too old for it."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(name: str | None = None) -> torch.device:
    """`cpu`, `cuda` or `cuda:N`. The default is the GPU, if there is one."""
    gpus = [f"cuda:{number}" for number in range(usable_gpus())]
    name = name or ("cuda" if gpus else "cpu")
    offered = ["cpu", *["cuda"] * bool(gpus), *gpus]
    if name not in offered:
        raise InputError(f"there is no device {name}; this machine has {', '.join(offered)}")
    return torch.device(name)
