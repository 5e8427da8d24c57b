r"""Samplers: functions of a velocity, the starting noise and falling times.

Each calls the velocity once per step, and never at t = 0.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_hep.diffusion.schedule import denoised, perturb
from pyg_hep.loops import for_each

__all__ = ["Velocity", "ddim", "second_order", "uniform_times"]

Velocity = Callable[[Tensor, Any], Tensor]
"""Takes noisy data and its time, which is a float, or a tensor in a recorded graph."""


def uniform_times(steps: int) -> list[float]:
    """Equal steps from 1 down to 0."""
    return [1 - step / steps for step in range(steps + 1)]


def ddim(velocity: Velocity, noise: Tensor, times: Sequence[float]) -> Tensor:
    r"""Equation 3, of first order: :math:`x_s = \alpha_s \hat x + \sigma_s \hat\epsilon`."""

    def step(t: Any, s: Any, x: Tensor) -> tuple[Tensor]:
        data, implied_noise = denoised(x, t, velocity(x, t))
        x_s, _ = perturb(data, s, implied_noise)
        return (x_s,)

    return for_each([times[:-1], times[1:]], step, noise)[0]


def second_order(
    velocity: Velocity,
    noise: Tensor,
    times: Sequence[float],
    churn: float = 0.0,
    fresh_noise: Callable[[], Tensor] | None = None,
) -> Tensor:
    r"""A two-step exponential integrator, like DPM-Solver++ (Lu et al., 2022), at DDIM's cost.

    With :math:`\rho = \alpha / \sigma`, the exact step is
    :math:`x_s / \sigma_s = x_t / \sigma_t + \int \hat x \, d\rho`. DDIM holds :math:`\hat x`
    constant in that integral. Here it is linear in t, through its last two values.

    With `churn` :math:`\eta`, each step keeps only :math:`(\rho_t / \rho_s)^\eta` of its noise
    and takes the rest from `fresh_noise`, which lets later steps mend the errors of earlier ones.
    """
    if churn and fresh_noise is None:
        raise ValueError("expected fresh_noise with churn")
    zeros = torch.zeros_like(noise)
    rows = []  # each step's coefficients, in the order that `step` takes them
    fresh = []
    for before, (t, s) in zip([None, *times], pairwise(times), strict=False):
        slope = 0.0 if before is None or s <= 0 else (_mean_time(t, s) - t) / (t - before)
        kept = (_rho(t) / _rho(s)) ** churn if s > 0 else 1.0
        added = math.sqrt(1 - kept**2)
        rows.append((t, max(s, 0), slope, _rho(t), kept, added))
        fresh.append(fresh_noise() if churn and fresh_noise is not None and s > 0 else zeros)
    if not rows:
        return noise

    def step(
        t: Any,
        s: Any,
        slope: Any,
        rho: Any,
        kept: Any,
        added: Any,
        new: Tensor,
        x: Tensor,
        previous: Tensor,
    ) -> tuple[Tensor, Tensor]:
        data, implied_noise = denoised(x, t, velocity(x, t))
        change = (data - previous) * slope
        implied_noise = kept * (implied_noise - rho * change) + added * new
        x_s, _ = perturb(data + change, s, implied_noise)
        return x_s, data

    added_noise = torch.stack(fresh) if churn else noise.new_zeros(len(rows))
    return for_each([*zip(*rows, strict=True), added_noise], step, noise, zeros)[0]


def _rho(t: float) -> float:
    return 1 / math.tan(math.pi / 2 * t)


def _mean_time(t: float, s: float) -> float:
    """The mean time of a step, weighted by the change in rho."""
    log_sigma_ratio = math.log(math.sin(math.pi / 2 * s) / math.sin(math.pi / 2 * t))
    return (s * _rho(s) - t * _rho(t) - 2 / math.pi * log_sigma_ratio) / (_rho(s) - _rho(t))
