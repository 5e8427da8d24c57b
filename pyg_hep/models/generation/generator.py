"""The one shower generator. `showers`, `fpcd`, `fpcd-paper` and `caloscore` are its configs."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch_geometric.data import Batch, HeteroData

from pyg_hep.data import to_batch
from pyg_hep.errors import InputError
from pyg_hep.geometry import Calorimeter
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.origin import chosen_seed
from pyg_hep.models.generation.cells import Cells, Particles, showers_on_grid
from pyg_hep.models.generation.config import GeneratorConfig
from pyg_hep.models.generation.design import ShowerDesign
from pyg_hep.models.generation.particle_range import ParticleRange
from pyg_hep.models.generation.read_out import over_threshold, read_out
from pyg_hep.models.generation.sampling import Sampling, SamplingPlan, SeededSampling
from pyg_hep.schema import CELL

__all__ = ["DrawnShowers", "ShowerGenerator"]

Angles = ArrayLike | Tensor | None


class DrawnShowers(NamedTuple):
    """Showers as the arrays that a file's writer takes."""

    particles: dict[str, NDArray]
    """The momentum, theta and phi of each shower."""
    cells: tuple[NDArray, NDArray, NDArray]
    """The shower, the indices and the energy of each cell."""


class ShowerGenerator(nn.Module):
    """Draws the shower that a particle leaves in a calorimeter.

    Args:
        config: The design and its sampler.
        grid: The calorimeter.
    """

    def __init__(self, config: GeneratorConfig, grid: Calorimeter) -> None:
        super().__init__()
        design_class: type[ShowerDesign] = config.design_class
        if not isinstance(grid, design_class.calorimeter_types):
            accepted = " or ".join(each.kind for each in design_class.calorimeter_types)
            raise InputError(f"{design_class.name} needs {accepted}, but the data has {grid}")
        self.config = config
        self.grid = grid
        self.particles = ParticleRange()
        self.design = design_class(config.design_config, grid, ParticleRange.CHANNELS)

    @property
    def output_grid(self) -> Calorimeter:
        """What the drawn cells lie on: `grid`, or a coarser one for an image model."""
        return self.design.output_grid

    def fit(self, sample: HeteroData, particles: Particles | None = None) -> None:
        """Measure scales on a batch of training showers, and the range of all `particles`."""
        sample_particles, cells = showers_on_grid(sample, self.grid)
        self.design.fit(sample_particles, cells)
        self.particles.fit(sample_particles if particles is None else particles)

    def forward(self, data: HeteroData) -> dict[str, Tensor]:
        """The design's training losses on a batch of showers, by name."""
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
        """One shower for each momentum, as `open_dataset` would give them.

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
        drawn = self.draw(momentum, theta, phi, seed, first, steps)
        shower, cell, energy = drawn.cells
        count = len(drawn.particles["momentum"])
        events = {"event_id": first + np.arange(count), "seed": np.full(count, seed)}
        hits = {
            "view": np.zeros(len(shower), np.int8),
            "pos": self.output_grid.centres(cell),
            "x": energy[:, None],
        }
        sizes = np.bincount(shower, minlength=count)
        return to_batch(HitColumns(sizes, events | drawn.particles, hits), [CELL])

    @torch.inference_mode()
    def draw(
        self,
        momentum: ArrayLike | Tensor,
        theta: Angles,
        phi: Angles,
        seed: int,
        first: int,
        steps: int | None,
    ) -> DrawnShowers:
        """Like `generate`, but gives arrays."""
        if seed < 0 or first < 0:
            raise InputError("expected a seed and first of at least 0")
        given = self.check(momentum, theta, phi)
        plan = self.sampling_plan(steps)
        count = len(given["momentum"])
        size = self.design.showers_per_draw
        particle_batches = []
        cell_batches = []
        for start in range(0, count, size):
            stop = min(start + size, count)
            numbers = range(first + start, first + stop)
            sampling = SeededSampling(plan, seed, numbers, given["momentum"].device)
            given_here = {name: values[start:stop] for name, values in given.items()}
            particles = Particles(**self._draw_angles(sampling) | given_here)
            deposits = self.deposits(particles, sampling)
            self._require_on_grid(deposits, stop - start)
            shower, cell, energy = self.read_out(deposits).numpy()
            particle_batches.append(torch.stack(particles).cpu().numpy())
            cell_batches.append((shower + start, cell, energy))
        columns = np.concatenate(particle_batches, axis=1)
        shower, cell, energy = map(np.concatenate, zip(*cell_batches, strict=True))
        by_name = dict(zip(Particles._fields, columns, strict=True))
        return DrawnShowers(by_name, (shower, cell, energy))

    def deposits(self, particles: Particles, sampling: Sampling) -> Cells:
        """What the design draws for these particles, before the read-out."""
        return self.design.sample(particles, self.particles(particles), sampling)

    def read_out(self, deposits: Cells) -> Cells:
        """The cells that the detector would report for the design's deposits."""
        if self.design.gives_distinct_cells:
            return over_threshold(deposits, self.output_grid)
        return read_out(deposits, self.output_grid)

    def sampling_plan(self, steps: int | None = None) -> SamplingPlan:
        """The config's way of sampling, with another number of diffusion steps if one is given."""
        if steps is not None and not self.design.uses_diffusion:
            raise InputError(
                f"steps are for a diffusion model such as epic-fpcd, "
                f"but the design {self.design.name} takes none"
            )
        if steps is not None and steps < 1:
            raise InputError(f"expected at least 1 step, got {steps}")
        return SamplingPlan(
            sampler=self.config.sampler,
            steps=steps or self.config.steps,
            churn=self.config.churn,
            most_cells=self.design.most_cells,
        )

    def check(self, momentum: ArrayLike | Tensor, theta: Angles, phi: Angles) -> dict[str, Tensor]:
        """The given values, one per shower. Refuses particles outside the training range."""
        given = {
            name: torch.as_tensor(values).to(self.particles.quantiles).flatten()
            for name, values in zip(Particles._fields, (momentum, theta, phi), strict=True)
            if values is not None
        }
        lengths = {len(values) for values in given.values()}
        if 0 in lengths or len(lengths - {1}) > 1:
            counts = ", ".join(f"{len(values)} of {name}" for name, values in given.items())
            raise InputError(f"expected one value, or one for each shower, but got {counts}")
        acceptance = self.particles.acceptance()
        for name, values in given.items():
            acceptance.require(name, values)
        return {name: values.expand(max(lengths)).clone() for name, values in given.items()}

    def _draw_angles(self, sampling: Sampling) -> dict[str, Tensor]:
        """Drawn even where they are given, so that the shower's own numbers stay the same."""
        uniform = sampling.uniform(2)
        return {
            "theta": self.particles.draw("theta", uniform[:, 0]),
            "phi": self.particles.draw("phi", uniform[:, 1]),
        }

    def _require_on_grid(self, deposits: Cells, showers: int) -> None:
        """The read-out would take an index that is out of range for some other cell."""
        if not len(deposits.energy):
            return
        names = ("shower", "x", "y", "layer")
        columns = (deposits.shower, *deposits.cell.unbind(1))
        counts = (showers, *self.output_grid.shape)
        for name, column, count in zip(names, columns, counts, strict=True):
            low, high = column.aminmax()
            if column.dtype != torch.long or low < 0 or high >= count:
                raise InputError(
                    f"the design {self.design.name} drew {name} indices from {low} to {high}, "
                    f"but they must be int64, from 0 to {count - 1}"
                )
