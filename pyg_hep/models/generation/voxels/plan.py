"""A shower's plan: how much energy lies in each band of layers, and which way that leans.

The voxels of one step are drawn independently, though all of them depend on how early the shower
starts, and on which side of the line its core runs. Without a plan that is drawn first, those
choices would average out, and showers would vary too little.

A band with the energy E has the *root* sqrt(E), and the *lean* D / (2 sqrt(E)), where D is the sum
of its voxels' energies times their directions from the line. Scaled so, they fluctuate about as
much as each other at any energy. Gaussian noise of that size is added to them, so the plan settles
the trend and leaves the rest to the voxels.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pyg_hep import loops, ops
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.voxels.mixture import Mixture
from pyg_hep.models.generation.voxels.rings import Rings

__all__ = ["Plan"]

_COMPONENTS = 4
# The root, and the lean along x and y.
_CHANNELS = 3
# The network works on roots of shares of the shower's energy, times this.
_ROOT_SCALE = 10.0
# It brings a lean over a root to about 1.
_LEAN_SCALE = 8.0


class Plan(nn.Module):
    """Draws one band after another. Plans have the shape (showers, bands, 3).

    Energies are in units of the threshold, and `total` is that of each whole shower.

    Args:
        rings: The voxels.
        band: The band of each layer.
        condition_channels: The numbers that describe a particle.
        width: Of the network.
    """

    blur: Tensor
    """The standard deviation of the noise."""
    band_of_voxel: Tensor
    moments: Tensor
    """For each voxel, 1 and its direction."""
    layers_in_band: Tensor
    interpolation: Tensor
    """From a value for each band to one for each layer, (layers, bands)."""
    spoke_layer: Tensor
    spoke_direction: Tensor

    def __init__(self, rings: Rings, band: NDArray, condition_channels: int, width: int) -> None:
        super().__init__()
        self.bands = int(band.max()) + 1
        layer = np.arange(len(band))
        centres = np.bincount(band, layer) / np.bincount(band)
        interpolation = np.stack([np.interp(layer, centres, one) for one in np.eye(self.bands)], 1)
        _, one_voxel = np.unique(rings.spoke, return_index=True)
        tables = {
            "band_of_voxel": band[rings.layer],
            "moments": np.column_stack([np.ones(len(rings)), rings.direction]).astype(np.float32),
            "layers_in_band": np.bincount(band),
            "interpolation": interpolation.astype(np.float32),
            "spoke_layer": rings.layer[one_voxel],
            "spoke_direction": rings.direction[one_voxel].astype(np.float32),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        self.register_buffer("blur", torch.ones(()))

        self.band = nn.Embedding(self.bands, width)
        self.particle = nn.Linear(condition_channels, width)
        self.earlier = nn.Linear(_CHANNELS * self.bands + 1, width, bias=False)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.output = nn.Linear(width, 3 * _COMPONENTS * _CHANNELS)

    def fit(self, layer_energy: Tensor) -> None:
        """Measure the roughness of profiles (layers, showers), as their second differences."""
        bends = layer_energy.sqrt().diff(n=2, dim=0)
        # Their variance is 6 times that of a layer. The median is deaf to the trend's few bends.
        if (bends := bends[bends != 0].abs()).numel():
            self.blur.copy_(bends.median() / (0.6745 * 6**0.5))

    def of(self, images: Tensor, total: Tensor) -> Tensor:
        """The plans of known showers (voxels, showers), with fresh noise."""
        terms = (images.unsqueeze(2) * self.moments.unsqueeze(1)).flatten(1)
        sums = ops.segment_sum(terms, self.band_of_voxel, self.bands)
        energy, dipole = sums.view(self.bands, -1, _CHANNELS).transpose(0, 1).split([1, 2], dim=2)
        exact = torch.cat([energy.sqrt(), dipole / (2 * energy.sqrt().clamp(min=1))], dim=2)
        return (exact + self.blur * torch.randn_like(exact)) / _unit(total)

    def loss(self, plan: Tensor, condition: Tensor) -> Tensor:
        """The negative log likelihood of the plans, summed."""
        band = torch.arange(self.bands, device=plan.device)
        back = band.unsqueeze(1) - 1 - band
        earlier = (plan[:, back] * (back >= 0).unsqueeze(2)).transpose(0, 1).flatten(0, 1)
        mixture = self._predict(self._known(condition).flatten(0, 1), earlier)
        return -mixture.log_density(plan.permute(2, 1, 0).reshape(1, -1)).sum()

    def draw(self, condition: Tensor, sampling: Sampling) -> Tensor:
        """New plans."""
        uniform, normal = (
            numbers(self.bands, _CHANNELS).permute(1, 2, 0).reshape(self.bands, 1, -1)
            for numbers in (sampling.uniform, sampling.normal)
        )

        def step(known: Tensor, uniform: Tensor, normal: Tensor, earlier: Tensor) -> tuple[Tensor]:
            drawn = self._predict(known, earlier).draw(uniform, normal).view(_CHANNELS, -1)
            return (torch.cat([drawn.T.unsqueeze(1), earlier[:, :-1]], dim=1),)

        empty = condition.new_zeros(condition.size(0), self.bands, _CHANNELS)
        (latest_first,) = loops.for_each([self._known(condition), uniform, normal], step, empty)
        return latest_first.flip(1)

    def levels(self, plan: Tensor, total: Tensor) -> Tensor:
        """What voxels see of the plans, with a column for each shower.

        The first rows are about the log of each layer's energy, and the others say how far the
        shower leans towards each spoke.
        """
        root, lean = (plan * _unit(total) / self.blur).split([1, 2], dim=2)
        depth = (1 + root.squeeze(2).square() / self.layers_in_band).log()
        lean = _LEAN_SCALE * lean / (root.abs() + _LEAN_SCALE)
        by_spoke = (self.interpolation @ lean).index_select(1, self.spoke_layer)
        towards = (by_spoke * self.spoke_direction).sum(dim=2)
        return torch.cat([self.interpolation @ depth.T, towards.T])

    def shares(self, plan: Tensor) -> Tensor:
        """About the share of the shower's energy in each band."""
        return (plan[:, :, 0] / _ROOT_SCALE).square()

    def _known(self, condition: Tensor) -> Tensor:
        return self.band.weight.unsqueeze(1) + self.particle(condition)

    def _predict(self, known: Tensor, earlier: Tensor) -> Mixture:
        """One for each channel of each row. `earlier` holds the bands so far, the latest first."""
        spent = _ROOT_SCALE * self.shares(earlier).sum(dim=1, keepdim=True)
        hidden = self.hidden(known + self.earlier(torch.cat([earlier.flatten(1), spent], dim=1)))
        outputs = self.output(hidden).float().T.reshape(3 * _COMPONENTS, -1)
        logit, change, log_width = outputs.chunk(3)
        return Mixture(logit, earlier[:, 0].T.reshape(1, -1) + change, log_width)


def _unit(total: Tensor) -> Tensor:
    return total.sqrt().view(-1, 1, 1) / _ROOT_SCALE
