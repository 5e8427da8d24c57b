r"""Denoising of a coordinate that can only be a whole number of cells.

An offset :math:`o` from the shower's centre is diffused as :math:`u_o = 4 \sinh^{-1}(o / 2)`, so
that the core of a shower is resolved before its halo. By Bayes' rule,

.. math::
    \log p(o \mid x_t) = \ell_o - (x_t - \alpha u_o)^2 / 2\sigma^2 + \mathrm{const},

where the network gives only the smooth term :math:`\ell`. The sharp one is exact.
Logits have the shape (points, 2, bins), for x and y.
"""

import torch
from torch import Tensor
from torch.nn import functional

from pyg_hep import diffusion
from pyg_hep.models.generation.offset_bins import OffsetBins

__all__ = ["AXIS_SHAPES", "NEAR", "NOISY_OFFSET_CHANNELS", "OffsetDiffusion"]

NEAR = 4
"""Offsets up to this size hold nearly every hit."""
AXIS_SHAPES = 2
NOISY_OFFSET_CHANNELS = 2 + 2 * (2 * NEAR + 1)

# This scale spreads the choice of cell evenly over the cosine schedule's times.
_SCALE = 4.0
_CORE_CELLS = 2.0
_IMPOSSIBLE = -1e30
_LOGIT_RANGE = 18.0


class OffsetDiffusion(OffsetBins):
    """Offset bins, with the distributions over them that diffusion needs. It has no weights."""

    value: Tensor
    """What diffuses for each bin: u in the equation above."""

    def __init__(self, reach: int) -> None:
        super().__init__(reach)
        value = _SCALE * ((self.first + self.last) / 2 / _CORE_CELLS).asinh()
        self.register_buffer("value", value, persistent=False)
        self.far_bins = self.count // 2 - NEAR  # on each side

    def offset(self, x: Tensor, uniform: Tensor) -> Tensor:
        """The offset in cells of denoised values. Numbers in [0, 1) pick one within a wide bin."""
        nearest_bin = torch.bucketize(x.contiguous(), (self.value[1:] + self.value[:-1]) / 2)
        width = (self.last - self.first + 1)[nearest_bin]
        within_wide_bin = self.first[nearest_bin] + (uniform * width).floor()
        return torch.where(width > 1, within_wide_bin, _CORE_CELLS * (x / _SCALE).sinh())

    def prior(self, axis: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Broad logits around the offsets `axis` (N, 2), that allow only `low` to `high`."""
        width = self.last - self.first + 1
        logits = width.log() - 1.5 * self._distance(axis).square().log1p()
        outside = (self.last < low.unsqueeze(2)) | (self.first > high.unsqueeze(2))
        return logits.masked_fill(outside, _IMPOSSIBLE)

    def axis_shapes(self, axis: Tensor) -> Tensor:
        """Logits (N, AXIS_SHAPES, 2 * bins) that follow `axis`, for the network to weigh."""
        distance = self._distance(axis).abs().flatten(1)
        on_axis = 2 * (8 - 16 * distance).clamp(-15, 15).sigmoid()
        falling = -2 * distance.log1p()
        return torch.stack([on_axis, falling], dim=1)

    def log_likelihood(self, x_t: Tensor, t: Tensor) -> Tensor:
        """The sharp term: how well each bin explains a point's own noisy value."""
        alpha, sigma = diffusion.alpha_sigma(t, x_t)
        factors = torch.stack([alpha * x_t, -(alpha**2).expand_as(x_t) / 2], dim=2)
        return factors / (sigma**2).unsqueeze(2) @ torch.stack([self.value, self.value**2])

    def network_inputs(self, x_t: Tensor, logits: Tensor) -> Tensor:
        """A noisy offset and the probabilities that it implies, (N, NOISY_OFFSET_CHANNELS)."""
        return torch.cat([x_t / 2, 3 * self.near_probabilities(logits).flatten(1)], dim=1)

    def near_probabilities(self, logits: Tensor) -> Tensor:
        """The probabilities of the offsets from `-NEAR` to `NEAR`."""
        return _floored(logits.detach()).softmax(dim=2)[:, :, self.far_bins : -self.far_bins]

    def add_near(self, logits: Tensor, near: Tensor) -> Tensor:
        """`logits`, with `near` added to those of the near offsets."""
        return logits + functional.pad(near, (self.far_bins, self.far_bins))

    def loss(self, logits: Tensor, true_bin: Tensor) -> Tensor:
        """The cross-entropy of the true bins (N, 2), summed."""
        true_logit = logits.gather(2, true_bin.unsqueeze(2))
        return (_floored(logits).logsumexp(dim=2, keepdim=True) - true_logit).sum()

    def mean(self, logits: Tensor) -> Tensor:
        """The denoised value, (N, 2)."""
        return _floored(logits).softmax(dim=2) @ self.value

    def _distance(self, axis: Tensor) -> Tensor:
        """From `axis` to the middle of each bin, in cells and with a sign."""
        return (self.first + self.last) / 2 - axis.unsqueeze(2)


def _floored(logits: Tensor) -> Tensor:
    """Smaller probabilities would multiply into denormal numbers, which are very slow."""
    return logits.maximum(logits.detach().amax(dim=2, keepdim=True) - _LOGIT_RANGE)
