r"""Denoising of a coordinate that can only be a whole number of cells.

An offset :math:`o` from the shower's centre is diffused as :math:`u_o = 4 \sinh^{-1}(o / 2)`, so
that the core of a shower is resolved before its halo. By Bayes' rule,

.. math::
    \log p(o \mid x_t) = \ell_o - (x_t - \alpha u_o)^2 / 2\sigma^2 + \mathrm{const},

where the network gives only the smooth term :math:`\ell`. The sharp one is exact.
Far offsets are rare, so they share sites that grow with distance.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyg_hep import diffusion

__all__ = ["NEAR", "Lattice"]

NEAR = 4
"""Offsets up to this size hold nearly every hit."""

_EXACT, _GROWTH = 8, 1.3
# This scale spreads the choice of cell evenly over the cosine schedule's times.
_SCALE, _CORE = 4.0, 2.0
_IMPOSSIBLE, _LOGIT_RANGE = -1e30, 18.0


class Lattice(nn.Module):
    """The sites that cover the offsets from `-reach` to `reach`, along x and along y."""

    SHAPES = 2
    HINT_CHANNELS = 2 + 2 * (2 * NEAR + 1)
    first: Tensor
    last: Tensor
    place: Tensor

    def __init__(self, reach: int) -> None:
        super().__init__()
        starts = list(range(1, _EXACT + 2))
        while starts[-1] <= reach:
            starts.append(math.ceil(starts[-1] * _GROWTH))
        edges = torch.tensor([*(1 - start for start in reversed(starts)), *starts])
        first, last = edges[:-1], edges[1:] - 1
        place = _SCALE * ((first + last) / 2 / _CORE).asinh()
        for name, table in ("first", first), ("last", last), ("place", place):
            self.register_buffer(name, table, persistent=False)
        self.channels, self.far = 2 * len(first), len(first) // 2 - NEAR

    def site(self, offset: Tensor) -> Tensor:
        """The site that holds each offset."""
        return torch.bucketize(offset, self.last)

    def offset(self, x: Tensor, uniform: Tensor) -> Tensor:
        """The offset in cells of denoised values. Numbers in [0, 1) pick one within a wide site."""
        site = torch.bucketize(x.contiguous(), (self.place[1:] + self.place[:-1]) / 2)
        first, width = self.first[site], (self.last - self.first + 1)[site]
        return torch.where(
            width > 1, first + (uniform * width).floor(), _CORE * (x / _SCALE).sinh()
        )

    def prior(self, line: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Broad logits (N, 2, sites) about `line`, with nothing outside `low` to `high` (N, 2)."""
        logits = (self.last - self.first + 1).log() - 1.5 * self._miss(line).square().log1p()
        outside = (self.last < low.unsqueeze(2)) | (self.first > high.unsqueeze(2))
        return logits.masked_fill(outside, _IMPOSSIBLE)

    def shapes(self, line: Tensor) -> Tensor:
        """Logits (N, SHAPES, 2 * sites) that follow `line`, for the network to weigh."""
        miss = self._miss(line).abs().flatten(1)
        return torch.stack([2 * (8 - 16 * miss).clamp(-15, 15).sigmoid(), -2 * miss.log1p()], dim=1)

    def _miss(self, line: Tensor) -> Tensor:
        return (self.first + self.last) / 2 - line.unsqueeze(2)

    def evidence(self, x_t: Tensor, t: Tensor) -> Tensor:
        """The log likelihood of each site, (N, 2, sites), from the point's own noisy value."""
        alpha, sigma = diffusion.alpha_sigma(t, x_t)
        factors = torch.stack([alpha * x_t, -(alpha**2).expand_as(x_t) / 2], dim=2)
        return factors / (sigma**2).unsqueeze(2) @ torch.stack([self.place, self.place**2])

    def hints(self, x_t: Tensor, logits: Tensor) -> Tensor:
        """The network's view of a point, (N, HINT_CHANNELS), given the logits before it speaks."""
        return torch.cat([x_t / 2, 3 * self.near_probabilities(logits).flatten(1)], dim=1)

    def near_probabilities(self, logits: Tensor) -> Tensor:
        """The probabilities of the offsets from `-NEAR` to `NEAR`."""
        return _floored(logits.detach()).softmax(dim=2)[:, :, self.far : -self.far]

    def adjusted(self, logits: Tensor, near: Tensor) -> Tensor:
        """`logits`, with `near` added to those of the near offsets."""
        return logits + functional.pad(near, (self.far, self.far))

    def loss(self, logits: Tensor, site: Tensor) -> Tensor:
        """The cross-entropy of the true sites (N, 2), summed."""
        true = logits.gather(2, site.unsqueeze(2))
        return (_floored(logits).logsumexp(dim=2, keepdim=True) - true).sum()

    def mean(self, logits: Tensor) -> Tensor:
        """The denoised value, (N, 2)."""
        return _floored(logits).softmax(dim=2) @ self.place


def _floored(logits: Tensor) -> Tensor:
    """Smaller probabilities would multiply into denormal numbers, which are very slow."""
    return logits.maximum(logits.detach().amax(dim=2, keepdim=True) - _LOGIT_RANGE)
