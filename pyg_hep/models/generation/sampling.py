"""Random numbers and the diffusion sampler, for one batch of showers."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_hep import diffusion

__all__ = ["Distribution", "SamplerName", "Sampling", "SamplingPlan", "SeededSampling"]

Distribution = Literal["uniform", "normal"]
SamplerName = Literal["ddim", "second-order"]


class SamplingPlan(NamedTuple):
    """What is fixed before any shower is drawn, as plain numbers."""

    sampler: SamplerName
    steps: int
    churn: float
    most_cells: int


class Sampling(ABC):
    """A design's source of random numbers. A subclass says where they come from.

    Each method gives one row per shower. If it is given `shower`, the sorted index of each
    cell's shower, it gives one row per cell instead.
    """

    def __init__(self, plan: SamplingPlan) -> None:
        self.plan = plan

    @abstractmethod
    def draw(
        self, distribution: Distribution, shape: tuple[int, ...], shower: Tensor | None
    ) -> Tensor:
        """The next random numbers, (rows, *shape)."""

    def uniform(self, *shape: int, shower: Tensor | None = None) -> Tensor:
        """Numbers in [0, 1), (rows, *shape)."""
        return self.draw("uniform", shape, shower)

    def normal(self, *shape: int, shower: Tensor | None = None) -> Tensor:
        """Standard normal numbers, (rows, *shape)."""
        return self.draw("normal", shape, shower)

    def denoise(
        self, velocity: diffusion.Velocity, shape: tuple[int, ...], shower: Tensor | None = None
    ) -> Tensor:
        """Run the config's diffusion sampler from pure noise, to (rows, *shape)."""
        noise = partial(self.normal, *shape, shower=shower)
        times = diffusion.uniform_times(self.plan.steps)
        if self.plan.sampler == "ddim":
            return diffusion.ddim(velocity, noise(), times)
        return diffusion.second_order(velocity, noise(), times, self.plan.churn, noise)


class SeededSampling(Sampling):
    """Each shower has its own stream, from `seed` and its number, whatever its batch."""

    def __init__(self, plan: SamplingPlan, seed: int, numbers: range, device: torch.device) -> None:
        super().__init__(plan)
        self._device = device
        self._streams = [
            np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
            for number in numbers
        ]

    def draw(
        self, distribution: Distribution, shape: tuple[int, ...], shower: Tensor | None
    ) -> Tensor:
        """The next numbers of each stream."""
        showers = len(self._streams)
        counts = [1] * showers if shower is None else shower.bincount(minlength=showers).tolist()
        numbers = np.empty((sum(counts), *shape), np.float32)
        start = 0
        for stream, count in zip(self._streams, counts, strict=True):
            fill = stream.random if distribution == "uniform" else stream.standard_normal
            fill(dtype=np.float32, out=numbers[start : start + count])
            start += count
        return torch.from_numpy(numbers).to(self._device)
