"""Keeps the processes of a data-parallel run in step, with one exchange per training step.

Each process computes gradients on its own batch. One all-reduce then averages the gradients and
carries all else that the processes must agree on. The model is not wrapped in torch's
`DistributedDataParallel`, which needs further exchanges for both that and unused parameters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from lightning.fabric import Fabric
from torch import Tensor, nn

from pyg_hep.signals import STOP_SIGNALS

__all__ = ["StepReport", "combine_processes", "share_first_weights"]


class StepReport(NamedTuple):
    """What the processes must agree on after a backward pass."""

    loss: float
    time_spent: float
    """The share of the run's minutes that the step took."""
    validation_due: bool
    stop_signal: int
    """The signal that has asked the run to stop, or 0."""


def share_first_weights(fabric: Fabric, model: nn.Module) -> None:
    """Give every process the first one's weights, since a launcher's each built their own."""
    if fabric.world_size > 1:
        model.load_state_dict(fabric.broadcast(model.state_dict()))


def combine_processes(
    fabric: Fabric, parameters: Sequence[nn.Parameter], own: StepReport
) -> StepReport:
    """Average the gradients over all processes, in place, and return the report of them all.

    That has the mean loss, the first process's clock, and a signal that any process received.
    A parameter that no process used is left without a gradient, as it would be in one process.
    """
    if fabric.world_size == 1:
        return own
    first = fabric.is_global_zero
    own_facts = [own.loss, own.time_spent if first else 0, own.validation_due and first]
    own_signals = [own.stop_signal == number for number in STOP_SIGNALS]
    own_uses = [parameter.grad is not None for parameter in parameters]
    gradients = [
        torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        for parameter in parameters
    ]
    notes = [
        torch.tensor(numbers, dtype=torch.float32, device=fabric.device)
        for numbers in (own_facts, own_signals, own_uses)
    ]

    facts, signals, uses, *sums = _sum_over_processes([*notes, *gradients])

    torch._foreach_copy_(gradients, sums)
    torch._foreach_div_(gradients, fabric.world_size)
    for parameter, gradient, used in zip(parameters, gradients, uses.tolist(), strict=True):
        parameter.grad = gradient if used else None
    loss_sum, time_spent, validation_due = facts.tolist()
    counts = zip(STOP_SIGNALS, signals.tolist(), strict=True)
    stop_signal = next((number for number, count in counts if count), 0)
    return StepReport(loss_sum / fabric.world_size, time_spent, bool(validation_due), stop_signal)


def _sum_over_processes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """They travel as one vector."""
    vector = torch.cat([tensor.flatten() for tensor in tensors])
    torch.distributed.all_reduce(vector)  # Fabric's would first wait at a barrier
    pieces = vector.split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]
