"""Scales measured on the training data, which travel with the model."""

from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from pyg_hep.settings import Settings

__all__ = ["Normalization"]


class Normalization(Settings):
    """The mean size of a hit's value, and the mean and spread of its position in pixels."""

    value_scale: PositiveFloat = 1.0
    pos_mean: tuple[float, float] = (0.0, 0.0)
    pos_std: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    pixel: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """The usual step between neighbouring hits. Networks see positions in these units."""
    whole_positions: bool | None = None
    """Whether all positions were whole numbers, if that is known."""
    features: dict[str, tuple[float, PositiveFloat]] = Field(default_factory=dict)
    """The mean and the spread of each further feature of a hit, in the order of the inputs."""
    usual: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """From `units.measure_usual`, to refuse data in other units."""
    unknown_truth: tuple[Literal["vertex", "event_class", "energy"], ...] = ()
    """What no event of the training data had. The event head gives NaN for it."""

    @property
    def are_measured(self) -> bool:
        """False for a model that was built by hand, and has seen no data."""
        return self != Normalization()

    @property
    def standard_channels(self) -> int:
        """The width of what `standardized` gives."""
        return 3 + len(self.features)

    def in_pixels(self, pos: Tensor) -> Tensor:
        """Positions in units of `pixel`."""
        return pos if self.pixel == (1, 1) else pos / pos.new_tensor(self.pixel)

    def compressed(self, value: Tensor) -> Tensor:
        """Values on a scale that is linear near zero and logarithmic above a typical hit's."""
        return (value * (4 / self.value_scale)).clamp(-1e15, 1e15).asinh()

    def typical(self, inputs: Tensor) -> Tensor:
        """The size of each value (N, 1), the first column of `inputs`, over a typical hit's."""
        return (inputs[:, :1].abs() / self.value_scale).clamp(max=1e15)

    def further_features(self, inputs: Tensor) -> Tensor:
        """The other columns of `inputs`, as numbers of order one."""
        if not self.features:
            return inputs[:, 1:]
        mean, spread = inputs.new_tensor(list(self.features.values())).unbind(1)
        return (2 * (inputs[:, 1:] - mean) / spread).clamp(-1e15, 1e15).asinh()

    def standardized(self, inputs: Tensor, pos: Tensor) -> Tensor:
        """Each hit's value, position and further features, as numbers of order one."""
        pos = (pos - pos.new_tensor(self.pos_mean)) / pos.new_tensor(self.pos_std)
        value = self.compressed(inputs[:, :1]) - 2
        return torch.cat([value, pos, self.further_features(inputs)], dim=1)
