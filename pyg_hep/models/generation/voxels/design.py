"""The `voxels` design as `ShowerGenerator` sees it: its settings, losses and showers."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pyg_hep.geometry import Calorimeter
from pyg_hep.models.generation.cells import Cells, Particles
from pyg_hep.models.generation.design import ShowerDesign, register_design
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.models.generation.voxels.compiled import draw_images_in_kernel
from pyg_hep.models.generation.voxels.drawing import Given, draw_images
from pyg_hep.models.generation.voxels.frame import new_frame
from pyg_hep.models.generation.voxels.likelihood import voxel_losses
from pyg_hep.models.generation.voxels.network import VoxelNetwork
from pyg_hep.models.generation.voxels.plan import Plan
from pyg_hep.models.generation.voxels.rings import Rings
from pyg_hep.models.generation.voxels.total import Total, scaled_to
from pyg_hep.models.generation.voxels.wavefront import Wavefront
from pyg_hep.ops.backend import use_eager_kernel
from pyg_hep.ops.kernels.tiles import TILE_ROWS
from pyg_hep.settings import Settings

__all__ = ["Voxels", "VoxelsConfig"]

_VOXELS_FOR_WHITENING = 500_000
# `cell_by_cell` is as fast at a share of about 0.01.
_SPARSE_SHARE = 0.005
# By whether the model is on the CPU. Other devices gain from large batches.
_VOXELS_PER_DRAW = {True: 1 << 21, False: 1 << 24}


class VoxelsConfig(Settings):
    """The size of the network."""

    width: PositiveInt = 64
    screen_width: PositiveInt = 16
    """Of the narrow network, which rules out most dark voxels."""
    components: PositiveInt = 6
    """The Gaussians that describe the logarithm of a voxel's energy."""


@register_design
class Voxels(ShowerDesign):
    """Draws a wavefront of voxels at each step. Training maximises the likelihood."""

    name = "voxels"
    Config = VoxelsConfig
    search_space: ClassVar = {"width": [48, 64, 96, 128], "components": [4, 6, 8]}
    default_training = "voxels"
    traced_alone = True
    gives_distinct_cells = True

    mean_hits: Tensor

    def __init__(
        self, config: VoxelsConfig, calorimeter: Calorimeter, condition_channels: int
    ) -> None:
        super().__init__(config, calorimeter, condition_channels)
        rings = Rings(calorimeter)
        self.frame = new_frame(calorimeter, rings)
        self.front = Wavefront(rings)
        self.total = Total(condition_channels, config.width)
        with_total = condition_channels + 1
        self.plan = Plan(rings, self.front.band, with_total, config.width)
        self.network = VoxelNetwork(
            rings, self.front, with_total, config.width, config.screen_width, config.components
        )
        self.register_buffer("mean_hits", torch.ones(()))

    @property
    def showers_per_draw(self) -> int:
        """Whole tiles of the kernel."""
        showers = _VOXELS_PER_DRAW[self.mean_hits.is_cpu] // len(self.front.step)
        return TILE_ROWS * max(showers // TILE_ROWS, 1)

    def condition_readers(self) -> list[tuple[nn.Module, int]]:
        """It leads the inputs of each."""
        return [(self.total.particle, 0), (self.plan.particle, 0), (self.network.particle[0], 0)]

    def advice(self, lit_share: float) -> str | None:
        """Each voxel takes time, even if it is dark."""
        is_sparse = lit_share < _SPARSE_SHARE
        return "`train showers` suits such sparse showers better" if is_sparse else None

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure the greatest energies, the symmetry, and the scales of the network's inputs."""
        showers = len(particles.phi)
        self.mean_hits.fill_(len(cells.energy) / showers)
        layer_energy = cells.sum_by_layer(cells.energy, showers, self.grid).T / self.grid.threshold
        self.total.fit(layer_energy.sum(dim=0), particles.momentum / self.grid.threshold)
        self.plan.fit(layer_energy)

        stride = max(showers * len(self.front.step) // _VOXELS_FOR_WHITENING, 1)
        kept = cells.shower % stride == 0
        few = Cells(cells.shower[kept] // stride, cells.cell[kept], cells.energy[kept])
        images = self.frame.images(Particles(*(each[::stride] for each in particles)), few)
        energy = images.sum(dim=0).clamp(min=1)
        planned = self.plan.levels(self.plan.of(images, energy), energy)
        seen, _ = self.front.true_inputs(images, planned)
        self.network.fit(seen.flatten(1), (cells.energy / self.grid.threshold).log())
        self.frame.fit(particles, cells)

    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """Per lit voxel: that of the `plan` with its total, and those of `voxel_losses`."""
        images = self.frame.images(particles, cells)
        momentum = particles.momentum / self.grid.threshold
        energy = images.sum(dim=0)
        of_total = self.total.loss(energy, momentum, condition)

        energy, condition = self._with_total(energy, momentum, condition)
        plan = self.plan.of(images, energy)
        given = self._given(particles, energy, condition, plan)
        sums = {"plan": of_total + self.plan.loss(plan, condition)}
        sums |= voxel_losses(self.network, self.front, given, images)
        return {name: own / (len(condition) * self.mean_hits) for name, own in sums.items()}

    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw each shower's total energy, then its plan, and then its voxels."""
        momentum = particles.momentum / self.grid.threshold
        drawn_energy = self.total.draw(momentum, condition, sampling)
        energy, condition = self._with_total(drawn_energy, momentum, condition)
        given = self._given(particles, energy, condition, self.plan.draw(condition, sampling))

        voxels = len(self.front.step)
        numbers = sampling.uniform(voxels), sampling.normal(voxels)
        draw = draw_images_in_kernel if use_eager_kernel(given.contexts) else draw_images
        images = draw(self.network, self.front, given, *numbers)
        return self.frame.cells(particles, scaled_to(drawn_energy, images))

    def _with_total(
        self, energy: Tensor, momentum: Tensor, condition: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The energy as a divisor, even for an empty shower, and a condition that tells of it."""
        deviation = self.total.deviation(energy, momentum).unsqueeze(1)
        return energy.clamp(min=1), torch.cat([condition, deviation], dim=1)

    def _given(
        self, particles: Particles, energy: Tensor, condition: Tensor, plan: Tensor
    ) -> Given:
        return Given(
            total=energy,
            contexts=self.network.steps_and_particles(condition, self.plan.shares(plan)),
            planned=self.plan.levels(plan, energy),
            drift=self.frame.drift(particles),
        )
