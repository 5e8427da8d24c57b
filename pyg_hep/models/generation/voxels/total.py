"""A shower's total energy, which is drawn first. It sets the calorimeter's resolution.

All later draws know it, and count their energy in shares of it. They still miss it by a little, so
the finished shower is scaled to it.
"""

import torch
from torch import Tensor, nn

from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.voxels.mixture import Mixture

__all__ = ["Total", "scaled_to"]

_COMPONENTS = 3
# The network works on the root of the response over its mean, less 1, times this.
_SCALE = 10.0
# A shower that is nearly empty must not get all that is missing in a few voxels.
_MOST_SCALING = 2.0


class Total(nn.Module):
    """Energies, and `momentum`, are in units of the threshold. Their ratio is the *response*."""

    mean_response: Tensor
    max_response: Tensor

    def __init__(self, condition_channels: int, width: int) -> None:
        super().__init__()
        self.particle = nn.Linear(condition_channels, width)
        self.output = nn.Linear(width, 3 * _COMPONENTS)
        for name in "mean_response", "max_response":
            self.register_buffer(name, torch.ones(()))

    def fit(self, energy: Tensor, momentum: Tensor) -> None:
        """Measure the response of a sample of showers."""
        self.mean_response.copy_((energy / momentum).mean())
        self.max_response.copy_((energy / momentum).max())

    def deviation(self, energy: Tensor, momentum: Tensor) -> Tensor:
        """How unusual each shower's energy is, as a number of order one."""
        return _SCALE * ((energy / (self.mean_response * momentum)).sqrt() - 1)

    def loss(self, energy: Tensor, momentum: Tensor, condition: Tensor) -> Tensor:
        """The negative log likelihood of the energies, summed."""
        return -self._predict(condition).log_density(self.deviation(energy, momentum)[None]).sum()

    def draw(self, momentum: Tensor, condition: Tensor, sampling: Sampling) -> Tensor:
        """New energies. No response is higher than all in training."""
        deviation = self._predict(condition).draw(sampling.uniform(1).T, sampling.normal(1).T)[0]
        response = self.mean_response * (1 + deviation / _SCALE).square()
        return momentum * response.minimum(0.9999 * self.max_response)  # clear of rounding

    def _predict(self, condition: Tensor) -> Mixture:
        hidden = nn.functional.silu(self.particle(condition))
        return Mixture(*self.output(hidden).float().T.chunk(3))


def scaled_to(energy: Tensor, images: Tensor) -> Tensor:
    """The images (voxels, showers), each with its `energy`.

    Only what lies over the threshold is scaled, so the same voxels stay lit.
    """
    is_lit = images.sign()
    excess = images - is_lit
    scale = (energy - is_lit.sum(dim=0)) / excess.sum(dim=0).clamp(min=1)
    return is_lit + excess * scale.clamp(0.0, _MOST_SCALING)
