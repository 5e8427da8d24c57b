"""A mixture of Gaussians."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

__all__ = ["LOG_WIDTHS", "Mixture"]

LOG_WIDTHS = (-5.0, 1.0)
"""The range of the logarithm of a Gaussian's width."""


class Mixture(NamedTuple):
    """N mixtures. Each field has the shape (components, N), and each value the shape (1, N)."""

    logit: Tensor
    mean: Tensor
    log_width: Tensor

    def log_density(self, value: Tensor) -> Tensor:
        """Of each mixture at its value, (N,)."""
        log_width = self.log_width.clamp(*LOG_WIDTHS)
        pull = (value - self.mean) / log_width.exp()
        gaussian = -0.5 * pull.square() - log_width - 0.5 * math.log(2 * math.pi)
        return (self.logit.log_softmax(dim=0) + gaussian).logsumexp(dim=-2)

    def folded_log_density(self, value: Tensor) -> Tensor:
        """That of the absolute value of a draw."""
        return self.log_density(torch.stack([value, -value])).logsumexp(dim=0)

    def draw(self, uniform: Tensor, normal: Tensor) -> Tensor:
        """A value from each mixture. The uniform number chooses its Gaussian."""
        components = self.logit.size(0)
        # Two products do the work of a running sum and of a count, and are faster.
        up_to = torch.ones(components - 1, components, device=uniform.device).tril()
        is_passed = (up_to @ self.logit.softmax(dim=0) < uniform).float()
        chosen = (torch.ones(1, components - 1, device=uniform.device) @ is_passed).long()
        width = self.log_width.gather(0, chosen).clamp(*LOG_WIDTHS).exp()
        return self.mean.gather(0, chosen) + width * normal
