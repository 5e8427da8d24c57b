"""The losses of known voxels, given the true voxels of earlier steps.

These are the distributions of `drawing`. But since the showers are known, what each step would have
seen is computed for all steps at once, with no loop.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from pyg_hep.models.generation.voxels.drawing import Given
from pyg_hep.models.generation.voxels.mixture import Mixture
from pyg_hep.models.generation.voxels.network import FirstLayer, VoxelNetwork
from pyg_hep.models.generation.voxels.wavefront import Wavefront

__all__ = ["voxel_losses"]

# The screen overstates a voxel's odds by this factor, so that it hardly ever understates them.
_MISS_WEIGHT = 8.0
# A dark voxel is trained on with the screen's odds over this factor, and at least with this chance.
_SAMPLING_ODDS = 2.0
_LEAST_CHANCE = 0.01


def voxel_losses(
    network: VoxelNetwork, front: Wavefront, given: Given, images: Tensor
) -> dict[str, Tensor]:
    """Summed over `images`: `screen` and `hits` for which voxels are lit, and their `energies`."""
    showers = images.size(1)
    seen, overview = front.true_inputs(images, given.planned)
    seen = seen.flatten(1)
    contexts = network.contexts(given.contexts, (overview / given.total).permute(1, 2, 0))
    first_layer = network.first_layer()

    energy = images.view(1, -1)
    chance = _chance_of_training(network, front, first_layer, contexts, seen)
    chance = chance.masked_fill(energy > 0, 1)
    row = (torch.rand_like(chance) < chance).nonzero()[:, 1]
    weight = 1 / chance[:, row]
    energy = energy[:, row]
    voxel = row // showers
    shower = row % showers

    hidden = first_layer.place.index_select(0, voxel)
    hidden = hidden + contexts.flatten(0, 1).index_select(0, front.step[voxel] * showers + shower)
    hidden = torch.addmm(hidden, seen.index_select(1, row).T, first_layer.weights)
    for_screen, for_wide = (part.clone() for part in hidden.split(network.widths, dim=1))
    if given.drift is not None:
        for_wide = for_wide + network.drift(given.drift[front.layer[voxel], shower])
    screened = network.screen(for_screen.T)
    lit_logit, mixture = network.predict(for_wide)

    is_lit = (energy > 0).float()
    lit = is_lit.nonzero()[:, 1]
    miss_weight = screened.new_tensor(_MISS_WEIGHT)
    screening = cross_entropy(screened, is_lit, weight, reduction="sum", pos_weight=miss_weight)
    mixture = Mixture(*(field.index_select(1, lit) for field in mixture))
    return {
        "screen": screening / _MISS_WEIGHT,
        "hits": cross_entropy(lit_logit, is_lit, weight, reduction="sum"),
        "energies": -mixture.folded_log_density(energy[:, lit].log()).sum(),
    }


@torch.no_grad()
def _chance_of_training(
    network: VoxelNetwork, front: Wavefront, first_layer: FirstLayer, contexts: Tensor, seen: Tensor
) -> Tensor:
    """Most voxels are plainly dark, so a weighted sample of them teaches as much as all would."""
    channels = slice(network.widths[0])
    place, weights = (part[:, channels] for part in first_layer)
    hidden = contexts[..., channels][front.step] + place.unsqueeze(1)
    screened = network.screen(torch.addmm(hidden.flatten(0, 1), seen.T, weights).T)
    return (screened - math.log(_SAMPLING_ODDS)).sigmoid().clamp(min=_LEAST_CHANCE)
