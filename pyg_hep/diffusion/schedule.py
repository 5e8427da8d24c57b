r"""The cosine schedule, and what follows from a velocity.

For data :math:`x`, noise :math:`\epsilon` and time :math:`t \in [0, 1]`:

.. math::
    \alpha_t = \cos(\pi t / 2), \quad \sigma_t = \sin(\pi t / 2), \quad
    x_t = \alpha_t x + \sigma_t \epsilon, \quad v_t = \alpha_t \epsilon - \sigma_t x

:math:`(x_t, v_t)` is :math:`(x, \epsilon)` rotated, so turning back needs no division and is
finite at both ends. `t` has one entry for each row of `x`, or one for all.
"""

import math

import torch
from torch import Tensor

__all__ = ["alpha_sigma", "denoised", "perturb", "score", "velocity_loss", "velocity_towards"]


def alpha_sigma(t: Tensor | float, like: Tensor) -> tuple[Tensor, Tensor]:
    """The shares of signal and of noise, shaped to multiply `like`."""
    angle = torch.as_tensor(t, dtype=like.dtype, device=like.device) * (math.pi / 2)
    angle = angle.reshape(-1, *[1] * (like.dim() - 1))
    return angle.cos().clamp(min=0), angle.sin()


def perturb(x: Tensor, t: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The noisy data and its velocity."""
    alpha, sigma = alpha_sigma(t, x)
    return alpha * x + sigma * noise, alpha * noise - sigma * x


def velocity_loss(predicted: Tensor, velocity: Tensor) -> Tensor:
    """Equation 1: the squared error of the velocity, summed over everything."""
    return (predicted - velocity).square().sum()


def denoised(x_t: Tensor, t: Tensor | float, velocity: Tensor) -> tuple[Tensor, Tensor]:
    """The data and the noise that a velocity implies."""
    alpha, sigma = alpha_sigma(t, x_t)
    return alpha * x_t - sigma * velocity, sigma * x_t + alpha * velocity


def velocity_towards(x: Tensor, x_t: Tensor, t: Tensor | float) -> Tensor:
    """The velocity that implies the data `x`, for t above 0."""
    alpha, sigma = alpha_sigma(t, x_t)
    return (alpha * x_t - x) / sigma


def score(x_t: Tensor, t: Tensor | float, velocity: Tensor) -> Tensor:
    """Equation 2: the gradient of the log density of `x_t`, for t above 0."""
    alpha, sigma = alpha_sigma(t, x_t)
    return -x_t - alpha / sigma * velocity
