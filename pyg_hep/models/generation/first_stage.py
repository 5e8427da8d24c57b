"""The first stage of both of the paper's models: diffusion of a few numbers per shower."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_hep import diffusion
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.nn import DiffusionHead
from pyg_hep.nn.block import perceptron
from pyg_hep.nn.time_embedding import TimeEmbedding

__all__ = ["FirstStage"]

# This network is cheap, so each shower trains it at several times at once.
_REPEATS = 8


class FirstStage(nn.Module):
    """A residual perceptron that diffuses a vector of totals, given the particle."""

    def __init__(self, channels: int, condition_channels: int, width: int, layers: int) -> None:
        super().__init__()
        self.channels = channels
        self.scaler = LogitScaler(channels)
        self.embed = nn.Linear(channels, width)
        self.time = TimeEmbedding(condition_channels, width)
        self.layers = nn.ModuleList(perceptron(width, width, width) for _ in range(layers))
        self.head = DiffusionHead(width, channels)

    def forward(self, x_t: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        """The velocity of the noisy totals `x_t` at the times `t`."""
        hidden = self.embed(x_t) + self.time(t, condition)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        return self.head(hidden)

    def loss(self, totals: Tensor, condition: Tensor) -> Tensor:
        """The mean velocity loss of unscaled `totals` (B, channels)."""
        x = self.scaler(totals).repeat(_REPEATS, 1)
        condition = condition.repeat(_REPEATS, 1)
        t = torch.rand(len(x), device=x.device)
        x_t, velocity = diffusion.perturb(x, t, torch.randn_like(x))
        return diffusion.velocity_loss(self(x_t, t, condition), velocity) / x.numel()

    def sample(self, condition: Tensor, sampling: Sampling) -> Tensor:
        """Draw the totals of each shower, unscaled."""

        def velocity(x_t: Tensor, t: Any) -> Tensor:
            return self(x_t, t * x_t.new_ones(x_t.size(0)), condition)

        return self.scaler.inverse(sampling.denoise(velocity, (self.channels,)))
