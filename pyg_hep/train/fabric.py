"""Sets up Lightning Fabric for one process: its device, its precision and its place in the run."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import ClusterEnvironment, MixedPrecision, Precision
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.utilities import rank_zero_only

from pyg_hep.devices import choose_device, usable_gpus
from pyg_hep.errors import InputError
from pyg_hep.train.config import TrainingConfig

__all__ = ["OwnProcesses", "start_fabric"]


class OwnProcesses(LightningEnvironment):
    """The place of a process among those that `train_model` started itself, on one machine."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    def global_rank(self) -> int:
        """The number of this process."""
        return self._rank

    def local_rank(self) -> int:
        """The same number, since there is one machine."""
        return self._rank

    def node_rank(self) -> int:
        """The number of that machine."""
        return 0


class _WithoutLauncher(DDPStrategy):
    """Lightning's launcher would run the caller's script again, and refuses a notebook."""

    @property
    def launcher(self) -> None:
        return None


class _Bfloat16(MixedPrecision):
    """Without autocast's cache, which would sum a reused weight's gradients in bfloat16."""

    def forward_context(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, cache_enabled=False)


def start_fabric(config: TrainingConfig, cluster: ClusterEnvironment | None) -> Fabric:
    """Connect to the other processes of `cluster`. Without one, this process trains alone."""
    device = choose_device(config.device)
    precision = Precision()
    if config.in_bfloat16(device):
        precision = _Bfloat16("bf16-mixed", device.type)

    gpus = _gpu_numbers(device, config.processes, cluster) if device.type == "cuda" else []
    strategy: Any = "auto"
    if cluster is not None:
        kind = _WithoutLauncher if isinstance(cluster, OwnProcesses) else DDPStrategy
        strategy = kind(parallel_devices=[torch.device("cuda", number) for number in gpus] or None)

    with _banners_hidden():
        fabric = Fabric(
            accelerator=device.type,
            strategy=strategy,
            devices=sorted(set(gpus)) or config.processes,
            num_nodes=config.nodes,
            # Lightning's own environment keeps one process alone, even inside a SLURM job.
            plugins=[precision, cluster or LightningEnvironment()],
        )
        fabric.launch()
    # Loggers write only at rank 0, and would take any later task of a SLURM step for a helper.
    rank_zero_only.rank = fabric.global_rank  # type: ignore[attr-defined]
    return fabric


def _gpu_numbers(
    device: torch.device, processes: int, cluster: ClusterEnvironment | None
) -> list[int]:
    """The GPU of each of this machine's processes, by the number that the process knows it by."""
    first = device.index or 0
    visible = usable_gpus()
    if visible == 1 and isinstance(cluster, SLURMEnvironment):
        return [0] * processes  # with --gpus-per-task=1, each task sees only its own
    if first + processes > visible:
        raise InputError(
            f"{processes} processes need as many GPUs, but this machine has {visible}; "
            f"lower --processes, or give --device cpu"
        )
    return list(range(first, first + processes))


@contextmanager
def _banners_hidden() -> Iterator[None]:
    """Lightning announces its set-up, and gives advice that our users cannot act on."""
    with ExitStack() as stack:
        for name in "lightning.fabric", "lightning.pytorch":
            log = logging.getLogger(name)
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.WARNING)
        yield
