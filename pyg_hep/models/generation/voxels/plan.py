"""A shower's plan: a blurred profile in depth, which is drawn before any voxel.

The voxels of one step are drawn independently, though all of them depend on how early the shower
starts. Without a plan, those choices would average out, and showers would vary too little in depth.

The plan holds the square root of the energy in each band of layers, plus Gaussian noise. The noise
is as large as the roughness of a profile, so the plan settles its trend and leaves the rest to the
voxels.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pyg_hep import loops
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.voxels.mixture import Mixture

__all__ = ["Plan"]

_COMPONENTS = 4
# The network works on roots of shares of the particle's energy, times this.
_ROOT_SCALE = 10.0
_BLUR = 1.0


class Plan(nn.Module):
    """Draws one band after another. Plans have the shape (showers, bands).

    Energies, and `momentum`, are in units of the threshold.

    Args:
        band: The band of each layer.
        condition_channels: The numbers that describe a particle.
        width: Of the network.
    """

    blur: Tensor
    """The standard deviation of the noise."""
    membership: Tensor
    """Which band each layer is in, (bands, layers)."""
    interpolation: Tensor
    """From a value for each band to one for each layer, (layers, bands)."""

    def __init__(self, band: NDArray, condition_channels: int, width: int) -> None:
        super().__init__()
        self.bands = int(band.max()) + 1
        membership = np.eye(self.bands)[:, band]
        layer = np.arange(len(band))
        centres = membership @ layer / membership.sum(axis=1)
        interpolation = np.stack([np.interp(layer, centres, one) for one in np.eye(self.bands)], 1)
        self.register_buffer("blur", torch.ones(()))
        for name, table in {"membership": membership, "interpolation": interpolation}.items():
            self.register_buffer(name, torch.from_numpy(table).float(), persistent=False)

        self.band = nn.Embedding(self.bands, width)
        self.particle = nn.Linear(condition_channels, width)
        self.earlier = nn.Linear(self.bands + 1, width, bias=False)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.output = nn.Linear(width, 3 * _COMPONENTS)

    def fit(self, layer_energy: Tensor) -> None:
        """Measure the roughness of profiles (layers, showers), as their second differences."""
        bends = layer_energy.sqrt().diff(n=2, dim=0)
        # Their variance is 6 times that of a layer. The median is deaf to the trend's few bends.
        if (bends := bends[bends != 0].abs()).numel():
            self.blur.copy_(_BLUR * bends.median() / (0.6745 * 6**0.5))

    def of(self, layer_energy: Tensor, momentum: Tensor) -> Tensor:
        """The plans of known showers, with fresh noise."""
        roots = (self.membership @ layer_energy).T.float().sqrt()
        return (roots + self.blur * torch.randn_like(roots)).abs() / _unit(momentum)

    def loss(self, plan: Tensor, condition: Tensor) -> Tensor:
        """The negative log likelihood of the plans, summed."""
        band = torch.arange(self.bands, device=plan.device)
        back = band.unsqueeze(1) - 1 - band
        earlier = (plan[:, back] * (back >= 0)).transpose(0, 1)
        mixture = self._predict(self._known(condition).flatten(0, 1), earlier.flatten(0, 1))
        return -mixture.log_density(plan.T.reshape(1, -1)).sum()

    def draw(self, condition: Tensor, sampling: Sampling) -> Tensor:
        """New plans."""
        uniform = sampling.uniform(1, self.bands).permute(2, 1, 0)
        normal = sampling.normal(1, self.bands).permute(2, 1, 0)

        def step(known: Tensor, uniform: Tensor, normal: Tensor, earlier: Tensor) -> tuple[Tensor]:
            drawn = self._predict(known, earlier).draw(uniform, normal)
            return (torch.cat([drawn.T, earlier[:, :-1]], dim=1),)

        empty = condition.new_zeros(condition.size(0), self.bands)
        (latest_first,) = loops.for_each([self._known(condition), uniform, normal], step, empty)
        return latest_first.flip(1)

    def levels(self, plan: Tensor, momentum: Tensor) -> Tensor:
        """What voxels see of the plans: about the log of a layer's energy, (layers, showers)."""
        energy = (plan * _unit(momentum)).square() / self.membership.sum(dim=1)
        return self.interpolation @ (1 + energy / self.blur.square()).log().T

    def shares(self, plan: Tensor) -> Tensor:
        """About the share of the particle's energy in each band."""
        return (plan / _ROOT_SCALE).square()

    def _known(self, condition: Tensor) -> Tensor:
        return self.band.weight.unsqueeze(1) + self.particle(condition)

    def _predict(self, known: Tensor, earlier: Tensor) -> Mixture:
        """`earlier` holds the bands so far, the latest first. Means are steps from that one."""
        spent = _ROOT_SCALE * self.shares(earlier).sum(dim=1, keepdim=True)
        hidden = self.hidden(known + self.earlier(torch.cat([earlier, spent], dim=1)))
        logit, change, log_width = self.output(hidden).float().T.chunk(3)
        return Mixture(logit, earlier[:, 0] + change, log_width)


def _unit(momentum: Tensor) -> Tensor:
    return momentum.sqrt().unsqueeze(1) / _ROOT_SCALE
