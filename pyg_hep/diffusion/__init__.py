"""Variance-preserving diffusion with a velocity target. Nothing here knows about showers."""

from pyg_hep.diffusion.samplers import Velocity, ddim, second_order, uniform_times
from pyg_hep.diffusion.schedule import (
    alpha_sigma,
    denoised,
    perturb,
    score,
    velocity_loss,
    velocity_towards,
)

__all__ = [
    "Velocity",
    "alpha_sigma",
    "ddim",
    "denoised",
    "perturb",
    "score",
    "second_order",
    "uniform_times",
    "velocity_loss",
    "velocity_towards",
]
