"""A shower generator as a function of one particle and its random numbers."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_hep.models import ShowerGenerator
from pyg_hep.models.generation.showers import Particles

__all__ = ["OneShower"]


class _Given:
    def __init__(self, uniform: Tensor, most: int) -> None:
        self.u, self.most = uniform, most

    def constant(self, _: Tensor) -> int:
        return self.most

    def uniform(self, *shape: int) -> Tensor:
        return self.u.view(1, *shape)


class OneShower(nn.Module):
    inputs = ("momentum", "theta", "phi", "uniform")
    outputs = ("cell", "energy")
    metadata: dict[str, str] = {}

    def __init__(self, model: ShowerGenerator) -> None:
        super().__init__()
        self.model, self.most = model, int(model.design.max_hits)

    def example(self) -> tuple[tuple[Tensor, ...], Any]:
        return (torch.ones(1), torch.ones(1), torch.ones(1), torch.rand(self.most * 5)), None

    def forward(self, momentum, theta, phi, uniform):
        particles = Particles(momentum, theta, phi)
        cells = self.model.design.sample(particles, self.model.particles(particles), _Given(uniform, self.most))
        return cells.cell, cells.energy
