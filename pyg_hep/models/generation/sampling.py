"""Random numbers and the sampler, for one batch of showers."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pyg_hep import diffusion
from pyg_hep.models.generation.config import GeneratorConfig

__all__ = ["Kind", "Sampling", "SeededSampling"]

Kind = Literal["uniform", "normal"]


class Sampling(ABC):
    """What a design draws with. A subclass says where the random numbers come from.

    Args:
        config: Names the sampler.
        steps: Diffusion steps.
        most_cells: The design's limit on a shower's cells, as a plain number.
    """

    def __init__(self, config: GeneratorConfig, steps: int, most_cells: int) -> None:
        self.config, self.steps, self.most_cells = config, steps, most_cells

    @abstractmethod
    def draw(self, kind: Kind, shape: tuple[int, ...], shower: Tensor | None) -> Tensor:
        """A row of `shape` for each shower, or for each entry of the sorted `shower`."""

    def uniform(self, *shape: int) -> Tensor:
        """Numbers in [0, 1), (showers, *shape)."""
        return self.draw("uniform", shape, None)

    def uniform_rows(self, shower: Tensor, width: int) -> Tensor:
        """Numbers in [0, 1), with a row for each entry of the sorted `shower`."""
        return self.draw("uniform", (width,), shower)

    def denoise(
        self, velocity: diffusion.Velocity, shape: tuple[int, ...], shower: Tensor | None = None
    ) -> Tensor:
        """Diffuse from noise: a row of `shape` for each shower, or for each entry of `shower`."""
        noise = partial(self.draw, "normal", shape, shower)
        times = diffusion.uniform_times(self.steps)
        if self.config.sampler == "ddim":
            return diffusion.ddim(velocity, noise(), times)
        return diffusion.second_order(velocity, noise(), times, self.config.churn, noise)


class SeededSampling(Sampling):
    """Each shower has its own stream, from `seed` and its number, whatever its batch."""

    def __init__(self, *design: Any, seed: int, numbers: range, device: torch.device) -> None:
        super().__init__(*design)
        seeds = (np.random.SeedSequence(seed, spawn_key=(number,)) for number in numbers)
        self._streams, self.device = [np.random.default_rng(each) for each in seeds], device

    def draw(self, kind: Kind, shape: tuple[int, ...], shower: Tensor | None) -> Tensor:
        """The next numbers of each stream."""
        showers = len(self._streams)
        counts = [1] * showers if shower is None else shower.bincount(minlength=showers).tolist()
        numbers, start = np.empty((sum(counts), *shape), np.float32), 0
        for stream, count in zip(self._streams, counts, strict=True):
            method = stream.random if kind == "uniform" else stream.standard_normal
            method(dtype=np.float32, out=numbers[start : start + count])
            start += count
        return torch.from_numpy(numbers).to(self.device)
