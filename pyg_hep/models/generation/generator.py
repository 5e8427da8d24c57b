"""The one shower generator. `showers`, `fpcd`, `fpcd-paper` and `caloscore` are its configs."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch_geometric.data import Batch, HeteroData

from pyg_hep.data import to_batch
from pyg_hep.errors import InputError
from pyg_hep.geometry import Calorimeter, Cylinder, Grid
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.origin import chosen_seed
from pyg_hep.models.generation.caloscore import CaloScore
from pyg_hep.models.generation.cell_by_cell import CellByCell
from pyg_hep.models.generation.config import GeneratorConfig
from pyg_hep.models.generation.layered import Layered
from pyg_hep.models.generation.particle_range import ParticleRange
from pyg_hep.models.generation.point_cloud import PointCloud
from pyg_hep.models.generation.sampling import SeededSampling
from pyg_hep.models.generation.showers import Particles, showers_on_grid
from pyg_hep.schema import CELL

__all__ = ["ShowerGenerator"]

Angles = ArrayLike | Tensor | None


class ShowerGenerator(nn.Module):
    """Draws the shower that a particle leaves in a calorimeter.

    Args:
        config: The design and its sampler.
        grid: The calorimeter. `output_grid` is the same, or coarser for an image model.
    """

    def __init__(self, config: GeneratorConfig, grid: Calorimeter) -> None:
        super().__init__()
        self.config, self.grid, self.particles = config, grid, ParticleRange()
        if config.caloscore is not None and isinstance(grid, Cylinder):
            raise InputError(f"caloscore needs a grid of boxes, but the data has {grid}")
        self.design = _design(config, grid.lattice)
        self.output_grid = grid if config.caloscore is None else self.design.output_grid

    def fit(self, sample: HeteroData, particles: Particles | None = None) -> None:
        """Measure scales on a batch of training showers, and the range of all `particles`."""
        own, cells = showers_on_grid(sample, self.grid)
        self.design.fit(own, cells)
        self.particles.fit(own if particles is None else particles)

    def forward(self, data: HeteroData) -> dict[str, Tensor]:
        """The training losses of the two stages, `totals` and `cells`, on a batch of showers."""
        particles, cells = showers_on_grid(data, self.grid, self.particles.quantiles.device)
        return self.design.losses(particles, self.particles(particles), cells)

    def generate(
        self,
        momentum: ArrayLike | Tensor,
        theta: Angles = None,
        phi: Angles = None,
        *,
        seed: int | None = None,
        first: int = 0,
        steps: int | None = None,
    ) -> Batch:
        """One shower a momentum, as `open_dataset` would give them.

        Args:
            momentum: In GeV: a number, or one for each shower.
            theta: In degrees from the z axis. The default is drawn as in training.
            phi: In degrees from the x axis. The default is drawn as in training.
            seed: With its number, the seed decides a shower. The default is a fresh one, which each
                shower has as `seed`.
            first: The number of the first shower. The others count on from it.
            steps: For a diffusion design. The default is the config's.

        Raises:
            InputError: A momentum or angle is more than 1% outside the training range.
        """
        seed = chosen_seed(seed)
        particles, (shower, cell, energy) = self.draw(momentum, theta, phi, seed, first, steps)
        count = len(particles["phi"])
        pos, view = self.output_grid.centres(cell), np.zeros(len(shower), np.int8)
        columns = HitColumns(
            np.bincount(shower, minlength=count),
            {"event_id": first + np.arange(count), "seed": np.full(count, seed), **particles},
            {"view": view, "pos": pos, "x": energy[:, None]},
        )
        return to_batch(columns, [CELL])

    @torch.inference_mode()
    def draw(
        self,
        momentum: ArrayLike | Tensor,
        theta: Angles,
        phi: Angles,
        seed: int,
        first: int,
        steps: int | None,
    ) -> tuple[dict[str, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """`generate` as arrays: the particles, and the result of `Grid.read_out`."""
        if seed < 0 or first < 0:
            raise InputError("expected a seed and first of at least 0")
        given, steps = self.check(momentum, theta, phi), self.steps(steps)
        count = len(given["momentum"])
        size = self.design.batch_showers
        device = given["momentum"].device
        particles, cells = [], []
        for start in range(0, count, size):
            numbers = range(first + start, first + min(start + size, count))
            design = self.config, steps, self.design.most_cells
            sampling = SeededSampling(*design, seed=seed, numbers=numbers, device=device)
            drawn = zip(("theta", "phi"), sampling.uniform(2).T, strict=True)
            own = Particles(
                **{name: self.particles.draw(name, uniform) for name, uniform in drawn}
                | {name: values[start : start + size] for name, values in given.items()}
            )
            shower, cell, energy = self.design.sample(own, self.particles(own), sampling).numpy()
            particles.append(torch.stack(own).cpu().numpy())
            cells.append(self.output_grid.read_out(shower + start, cell, energy))
        shower, cell, energy = map(np.concatenate, zip(*cells, strict=True))
        columns = dict(zip(Particles._fields, np.concatenate(particles, axis=1), strict=True))
        return columns, (shower, cell, energy)

    def steps(self, wanted: int | None) -> int:
        """The diffusion steps to take: those that are wanted, or else the config's."""
        if wanted is not None and self.config.cell_by_cell is not None:
            raise InputError(
                "steps are for a diffusion model such as epic-fpcd, but this one draws cell by cell"
            )
        if wanted is not None and wanted < 1:
            raise InputError(f"expected at least 1 step, got {wanted}")
        return wanted or self.config.steps

    def check(self, momentum: ArrayLike | Tensor, theta: Angles, phi: Angles) -> dict[str, Tensor]:
        """The values that are given, one a shower, if the model was trained on such particles."""
        like = self.particles.quantiles
        given = {
            name: torch.as_tensor(values).to(like).flatten()
            for name, values in zip(Particles._fields, (momentum, theta, phi), strict=True)
            if values is not None
        }
        lengths = {len(values) for values in given.values()}
        if 0 in lengths or len(lengths - {1}) > 1:
            counts = ", ".join(f"{len(values)} of {name}" for name, values in given.items())
            raise InputError(f"expected one value, or one for each shower, but got {counts}")
        for name, values in given.items():
            self.particles.require_within(name, values)
        return {name: values.expand(max(lengths)).clone() for name, values in given.items()}


def _design(config: GeneratorConfig, grid: Grid) -> CellByCell | Layered | PointCloud | CaloScore:
    if config.cell_by_cell is not None:
        return CellByCell(config.cell_by_cell, grid)
    if config.layered is not None:
        return Layered(config.layered, grid, ParticleRange.CHANNELS)
    if config.point_cloud is not None:
        return PointCloud(config.point_cloud, grid, ParticleRange.CHANNELS)
    assert config.caloscore is not None
    return CaloScore(config.caloscore, grid, ParticleRange.CHANNELS)
