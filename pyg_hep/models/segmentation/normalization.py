"""Scales measured on the training data, which travel with the model."""

import torch
from pydantic import PositiveFloat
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
    most_crowding: PositiveFloat | None = None
    """The most large pieces a view that an event may have before it is cut into slices."""

    def in_pixels(self, pos: Tensor) -> Tensor:
        """Positions in units of `pixel`."""
        return pos if self.pixel == (1, 1) else pos / pos.new_tensor(self.pixel)

    def compressed(self, value: Tensor) -> Tensor:
        """Values on a scale that is linear near zero and logarithmic above a typical hit's."""
        return (value * (4 / self.value_scale)).clamp(-1e15, 1e15).asinh()

    def standardized(self, value: Tensor, pos: Tensor) -> Tensor:
        """Each hit's value and position as three numbers of order one."""
        pos = (pos - pos.new_tensor(self.pos_mean)) / pos.new_tensor(self.pos_std)
        return torch.cat([self.compressed(value) - 2, pos], dim=1)
