"""Hands the sampling loop to its kernel, which draws what `drawing` would."""

import torch
from torch import Tensor

from pyg_hep.models.generation.voxels.drawing import Given
from pyg_hep.models.generation.voxels.mixture import LOG_WIDTHS
from pyg_hep.models.generation.voxels.network import VoxelNetwork
from pyg_hep.models.generation.voxels.wavefront import Wavefront
from pyg_hep.ops.backend import as_array
from pyg_hep.ops.kernels import wavefront as kernels

__all__ = ["draw_images_in_kernel"]


def draw_images_in_kernel(
    network: VoxelNetwork, front: Wavefront, given: Given, uniform: Tensor, normal: Tensor
) -> Tensor:
    """Takes and gives the same as `drawing.draw_images`."""
    drift = torch.empty(0, 0, 0) if given.drift is None else network.drift(given.drift)
    showers = kernels.Showers(
        total=as_array(given.total),
        contexts=as_array(given.contexts.transpose(0, 1)),
        planned=as_array(given.planned.T),
        drift=as_array(drift.transpose(0, 1)),
        uniform=as_array(uniform),
        normal=as_array(normal),
    )
    return torch.from_numpy(kernels.draw_images(_layers(network), front.arrays, showers)).T


def _layers(network: VoxelNetwork) -> kernels.Network:
    place, weights = network.first_layer()
    screen_place, wide_place = place.split(network.widths, dim=1)
    screen_weights, wide_weights = weights.T.split(network.widths)
    overview = network.overview_weights().T
    context_hidden, _, context_output = network.context
    return kernels.Network(
        overview=_layer(overview, torch.zeros(len(overview))),
        context_hidden=_layer(*context_hidden.parameters()),
        context_output=_layer(*context_output.parameters()),
        screen_first=_layer(screen_weights, screen_place),
        screen_output=_layer(*network.screen_output.parameters()),
        first=_layer(wide_weights, wide_place),
        hidden=_layer(*network.hidden.parameters()),
        output=_layer(*network.output.parameters()),
        log_widths=LOG_WIDTHS,
        max_level=float(network.max_level),
    )


def _layer(*weight_and_bias: Tensor) -> kernels.Layer:
    return kernels.Layer(*map(as_array, weight_and_bias))
