"""Random numbers and the sampler, for one batch of showers."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_hep import diffusion
from pyg_hep.models.generation.config import GeneratorConfig

__all__ = ["Sampling"]


class Sampling:
    """Each shower has its own random stream, so it does not depend on its batch.

    Args:
        config: Names the sampler.
        steps: Diffusion steps.
        seed: With a shower's number, it decides that shower.
        numbers: The number of each shower.
        device: Where the random numbers go.
    """

    def __init__(
        self, config: GeneratorConfig, steps: int, seed: int, numbers: range, device: torch.device
    ) -> None:
        self.config, self.steps, self.device = config, steps, device
        seeds = (np.random.SeedSequence(seed, spawn_key=(number,)) for number in numbers)
        self._streams = [np.random.default_rng(sequence) for sequence in seeds]

    def constant(self, number: Tensor) -> int:
        """A model's stored limit, as the size of something."""
        return int(number)

    def uniform(self, *shape: int) -> Tensor:
        """Numbers in [0, 1), (showers, *shape)."""
        return self._draw(np.random.Generator.random, shape, None)

    def uniform_rows(self, sizes: Tensor, width: int) -> Tensor:
        """Numbers in [0, 1), with `sizes` rows for each shower."""
        return self._draw(np.random.Generator.random, (width,), sizes)

    def denoise(
        self, velocity: diffusion.Velocity, shape: tuple[int, ...], sizes: Tensor | None = None
    ) -> Tensor:
        """Run the diffusion from noise: a row of `shape` for each shower, or `sizes` rows."""
        noise = partial(self._draw, np.random.Generator.standard_normal, shape, sizes)
        times = diffusion.uniform_times(self.steps)
        if self.config.sampler == "ddim":
            return diffusion.ddim(velocity, noise(), times)
        return diffusion.second_order(velocity, noise(), times, self.config.churn, noise)

    def _draw(self, method: Any, shape: tuple[int, ...], sizes: Tensor | None) -> Tensor:
        counts = [1] * len(self._streams) if sizes is None else sizes.tolist()
        pairs = zip(self._streams, counts, strict=True)
        rows = [method(stream, (count, *shape), np.float32) for stream, count in pairs]
        return torch.from_numpy(np.concatenate(rows)).to(self.device)
