r"""Samplers: functions of a velocity, the starting noise and falling times.

Each calls the velocity once a step, and never at t = 0.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from pyg_hep.diffusion.schedule import denoised, perturb

__all__ = ["Velocity", "ddim", "second_order", "uniform_times"]

Velocity = Callable[[Tensor, float], Tensor]


def uniform_times(steps: int) -> list[float]:
    """Equal steps from 1 down to 0."""
    return [1 - step / steps for step in range(steps + 1)]


def ddim(velocity: Velocity, noise: Tensor, times: Sequence[float]) -> Tensor:
    r"""Equation 3, of first order: :math:`x_s = \alpha_s \hat x + \sigma_s \hat\epsilon`."""
    x = noise
    for t, s in pairwise(times):
        data, implied_noise = denoised(x, t, velocity(x, t))
        x = perturb(data, s, implied_noise)[0]
    return x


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
    x, previous = noise, None
    for t, s in pairwise(times):
        data, implied_noise = denoised(x, t, velocity(x, t))
        if s <= 0:
            return data
        change = 0 * data
        if previous is not None:
            change = (data - previous[1]) * ((_mean_time(t, s) - t) / (t - previous[0]))
        implied_noise = implied_noise - _rho(t) * change
        if churn and fresh_noise is not None:
            kept = (_rho(t) / _rho(s)) ** churn
            implied_noise = kept * implied_noise + math.sqrt(1 - kept**2) * fresh_noise()
        x, previous = perturb(data + change, s, implied_noise)[0], (t, data)
    return x


def _rho(t: float) -> float:
    return 1 / math.tan(math.pi / 2 * t)


def _mean_time(t: float, s: float) -> float:
    """The mean time of a step, weighted by the change in rho."""
    log_sigma_ratio = math.log(math.sin(math.pi / 2 * s) / math.sin(math.pi / 2 * t))
    return (s * _rho(s) - t * _rho(t) - 2 / math.pi * log_sigma_ratio) / (_rho(s) - _rho(t))
