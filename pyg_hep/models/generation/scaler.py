"""The paper's preprocessing: min-max, logit, then standardisation."""

import torch
from torch import Tensor, nn

__all__ = ["LogitScaler"]


class LogitScaler(nn.Module):
    """Maps each column to unit variance, and anything back into the range that it was fitted on.

    Args:
        channels: Number of columns.
        margin: How far the ends of the range stay from 0 and 1, where the logit is infinite.
    """

    low: Tensor
    span: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, margin: float = 1e-3) -> None:
        super().__init__()
        self.margin = margin
        self.register_buffer("low", torch.zeros(channels))
        self.register_buffer("span", torch.ones(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))

    def fit(self, values: Tensor) -> None:
        """Measure the columns of (N, channels)."""
        self.low.copy_(values.amin(dim=0))
        self.span.copy_((values.amax(dim=0) - self.low).clamp(min=1e-6))
        std, mean = torch.std_mean(self._logit(values), dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp(min=1e-3))

    def forward(self, values: Tensor) -> Tensor:
        """The scaled values, which are what diffuses."""
        return (self._logit(values) - self.mean) / self.std

    def inverse(self, scaled: Tensor) -> Tensor:
        """The values that `forward` would scale to these."""
        unit = ((scaled * self.std + self.mean).sigmoid() - self.margin) / (1 - 2 * self.margin)
        return self.low + self.span * unit.clamp(0, 1)

    def _logit(self, values: Tensor) -> Tensor:
        unit = ((values - self.low) / self.span).clamp(0, 1)
        return (self.margin + (1 - 2 * self.margin) * unit).logit()
