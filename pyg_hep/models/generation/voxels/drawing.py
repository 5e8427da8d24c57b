"""The sampling loop, which moves the wavefront through a batch of showers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_hep import loops
from pyg_hep.models.generation.voxels.network import VoxelNetwork
from pyg_hep.models.generation.voxels.wavefront import Wavefront
from pyg_hep.translatable import translatable

__all__ = ["Given", "add_at", "as_size", "draw_images", "set_at"]


class Given(NamedTuple):
    """What is known of each shower before any voxel. Energies are in units of the threshold."""

    total: Tensor
    """Its whole energy, (showers,)."""
    contexts: Tensor
    """From `VoxelNetwork.steps_and_particles`."""
    planned: Tensor
    """From `Plan.levels`."""
    drift: Tensor | None
    """From `Frame.drift`."""


def draw_images(
    network: VoxelNetwork, front: Wavefront, given: Given, uniform: Tensor, normal: Tensor
) -> Tensor:
    """The energy of each voxel (voxels, showers), from two numbers for each (showers, voxels)."""
    showers = given.total.size(0)
    total = given.total.unsqueeze(1)
    # Here voxels are in the order of their steps, so that those of a step are a slice. Flat tables
    # have a row for each voxel or pool and each shower, with the showers side by side.
    place, weights = network.first_layer()
    screen_place, wide_place = place[front.order].split(network.widths, dim=1)
    screen_weights, wide_weights = weights.split(network.widths, dim=1)
    screen_place = screen_place.T.contiguous().unsqueeze(2)
    screen_weights = screen_weights.T.contiguous()
    seen = front.seen[:, front.order]
    slots = seen.size(0)
    filled_rows = front.filled.T[front.order] * showers
    layer_rows = front.layer[front.order] * showers
    drift = None if given.drift is None else network.drift(given.drift).flatten(0, 1)
    uniform = uniform.T.reshape(1, -1)
    normal = normal.T.reshape(1, -1)

    def step(
        first: Any, count: Any, known: Tensor, energy: Tensor, level: Tensor
    ) -> tuple[Tensor, Tensor]:
        first = as_size(first)
        count = as_size(count)
        shares = energy.view(-1, showers).index_select(0, front.overview).T / total
        screen_context, wide_context = network.contexts(known, shares).split(network.widths, dim=1)
        pools_seen = seen.narrow(1, first, count).flatten()
        levels = level.view(-1, showers).index_select(0, pools_seen).view(slots, count * showers)

        # 1. Screen all the voxels of the step.
        hidden = screen_place.narrow(1, first, count) + screen_context.T.contiguous().unsqueeze(1)
        screened = network.screen(hidden.flatten(1).addmm_(screen_weights, levels)).sigmoid()
        numbers = uniform.narrow(1, first * showers, count * showers)
        passed = (numbers < screened).nonzero()[:, 1]
        row = first * showers + passed
        voxel = row.div(showers, rounding_mode="trunc")
        shower = row.fmod(showers)

        # 2. Light some of those that have passed, and draw their energies.
        hidden = wide_place.index_select(0, voxel) + wide_context.index_select(0, shower)
        if drift is not None:
            hidden += drift.index_select(0, layer_rows.index_select(0, voxel) + shower)
        hidden.addmm_(levels.index_select(1, passed).T, wide_weights)
        lit_logit, mixture = network.predict(hidden)
        chance = lit_logit.sigmoid().minimum(screened.index_select(1, passed))
        # A number under the chance is still uniform up to it, so it can choose the Gaussian too.
        number = numbers.index_select(1, passed) / chance
        drawn = mixture.draw(number, normal.index_select(1, row)).abs()
        deposit = drawn.minimum(network.max_level).exp() * (number < 1)

        # 3. Add them to their pools.
        pools = (filled_rows.index_select(0, voxel) + shower.unsqueeze(1)).flatten()
        energy = add_at(energy, pools, deposit.T.expand(-1, filled_rows.size(1)).flatten())
        return energy, set_at(level, pools, (1 + energy.index_select(0, pools)).log())

    energy = total.new_zeros(front.pool_count * showers)
    level = torch.cat([energy, given.planned.flatten()])
    steps = [front.step_starts, front.step_sizes, given.contexts]
    energy, _ = loops.for_each(steps, step, energy, level)
    return energy.view(-1, showers)[: front.order.size(0)]


@translatable
def as_size(number: Any) -> Any:
    """A number that the loop gives a step, in the form in which it can slice a tensor."""
    return number


@translatable
def add_at(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """`table`, with `values` added at `index`. The table that was given is used up."""
    return table.scatter_add_(0, index, values)


@translatable
def set_at(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """`table`, with `values` written at `index`. The table that was given is used up."""
    return table.scatter_(0, index, values)
