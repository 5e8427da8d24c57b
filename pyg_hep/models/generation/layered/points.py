"""What is known of each point once the layers' profile is drawn, before diffusion starts."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cells import repeat_each
from pyg_hep.models.generation.layered.layer_profile import Profile
from pyg_hep.models.generation.layered.offset_diffusion import NEAR, OffsetDiffusion

__all__ = ["POINT_CHANNELS", "TOTAL_CHANNELS", "Points", "excess_energy", "scaled_energy"]

_NEARBY_LAYERS = 5
POINT_CHANNELS = 2 + 2 + 2 * _NEARBY_LAYERS + 5
"""Beyond its layer's features: the axis, the shower so far, nearby layers, and its own rank."""
TOTAL_CHANNELS = 2


class Points(NamedTuple):
    """One row per point, sorted by shower, then by layer, then by falling energy."""

    shower: Tensor
    layer: Tensor
    shower_layer: Tensor
    """`shower * layers + layer`."""
    centre: Tensor
    """The cell that offsets count from, (N, 2): on the axis, at the shower's mean depth."""
    features: Tensor
    prior: Tensor
    """Logits of the offset that fall away from the axis."""
    axis_shapes: Tensor
    context: Tensor
    """One row per shower: the particle, and the shower's hits and energy."""
    layout: ops.SetLayout

    @classmethod
    def of(
        cls,
        profile: Profile,
        axis: Tensor,
        layer_features: Tensor,
        condition: Tensor,
        grid: Grid,
        offsets: OffsetDiffusion,
    ) -> Points:
        """The points of a profile. `axis` is where the particle's line crosses each layer."""
        layers = grid.shape[2]
        last_cell = axis.new_tensor(grid.shape[:2]) - 1
        shower_layer = repeat_each(profile.hits.flatten())
        shower = shower_layer // layers
        total = Profile(profile.hits.sum(dim=1), profile.excess.sum(dim=1))

        summed_axis = (profile.hits.unsqueeze(2) * axis).sum(dim=1)
        mean_axis = summed_axis / total.hits.clamp(min=1).unsqueeze(1)
        centre = mean_axis.round().clamp(min=0).minimum(last_cell)[shower]
        axis_offset = axis.flatten(0, 1)[shower_layer] - centre

        features = [
            layer_features.flatten(0, 1)[shower_layer],
            axis_offset.clamp(-NEAR, NEAR),
            _profile_features(profile).flatten(0, 1)[shower_layer],
            _rank_features(profile, shower_layer),
        ]
        total_features = torch.stack([total.hits.log1p() - 4, total.level / 2 - 4], dim=1)
        return cls(
            shower=shower,
            layer=shower_layer % layers,
            shower_layer=shower_layer,
            centre=centre.long(),
            features=torch.cat(features, dim=1),
            prior=offsets.prior(axis_offset, -centre, last_cell - centre),
            axis_shapes=offsets.axis_shapes(axis_offset),
            context=torch.cat([condition, total_features], dim=1),
            layout=ops.SetLayout.from_batch(shower),
        )


def scaled_energy(energy_in_thresholds: Tensor) -> Tensor:
    """The form of an energy that diffuses, which has no sharp edge at the threshold."""
    return 2 * energy_in_thresholds.log().clamp(min=0).sqrt() - 2.5


def excess_energy(scaled: Tensor) -> Tensor:
    """From a `scaled_energy`, the energy above threshold, in thresholds. It is never zero."""
    return ((scaled + 2.5) / 2).square().clamp(1e-6, 30.0).expm1()


def _profile_features(profile: Profile) -> Tensor:
    """For each layer: how much of the shower lies up to it, and the layers on either side."""
    energy = profile.hits + profile.excess
    energy_share = energy.cumsum(dim=1) / energy.sum(dim=1, keepdim=True).clamp(min=1)
    log_hits_so_far = profile.hits.cumsum(dim=1).log1p()
    so_far = torch.stack([3 * energy_share - 1.5, log_hits_so_far / 2 - 1.5], dim=2)
    nearby_hits = _nearby_layers(profile.hits.log1p()) - 1
    nearby_energy = _nearby_layers(profile.level / 3) - 1
    return torch.cat([so_far, nearby_hits, nearby_energy], dim=2)


def _nearby_layers(by_layer: Tensor) -> Tensor:
    reach = _NEARBY_LAYERS // 2
    return functional.pad(by_layer, (reach, reach)).unfold(1, _NEARBY_LAYERS, 1)


def _rank_features(profile: Profile, shower_layer: Tensor) -> Tensor:
    """For each point: its rank by energy in its layer, and that layer's mean energy per hit."""
    hits = profile.hits.flatten()
    first_point = (hits.cumsum(0) - hits)[shower_layer]
    rank = torch.arange(shower_layer.size(0), device=shower_layer.device) - first_point
    layer_hits = hits[shower_layer]
    mean_energy = 1 + profile.excess.flatten()[shower_layer] / layer_hits
    features = [
        rank.log1p() - 1,
        2.0 * (rank == 0),
        2.0 * (rank == 1),
        3 * (rank + 0.5) / layer_hits - 1.5,
        scaled_energy(mean_energy),
    ]
    return torch.stack(features, dim=1)
