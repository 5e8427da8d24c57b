"""The one shower generator. `showers`, `voxels`, `fpcd` and the others are its configs."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch_geometric.data import Batch, HeteroData

from pyg_hep.data import to_batch
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Calorimeter
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.origin import chosen_seed
from pyg_hep.io.species import UNKNOWN, Particle, code_of, name_of, names_of
from pyg_hep.models.generation.cells import Cells, Particles, pdg_codes, showers_on_grid
from pyg_hep.models.generation.config import GeneratorConfig
from pyg_hep.models.generation.design import ShowerDesign
from pyg_hep.models.generation.particle_range import ParticleRange
from pyg_hep.models.generation.read_out import over_threshold, read_out
from pyg_hep.models.generation.sampling import Sampling, SamplingPlan, SeededSampling
from pyg_hep.models.generation.species import Species
from pyg_hep.schema import CELL

__all__ = ["DrawnShowers", "ShowerGenerator"]

Angles = ArrayLike | Tensor | None
Codes = ArrayLike | Tensor


class DrawnShowers(NamedTuple):
    """Showers as the arrays that a file's writer takes."""

    particles: dict[str, NDArray]
    """The momentum, theta and phi of each shower, and its `pdg` if the model knows that."""
    cells: tuple[NDArray, NDArray, NDArray]
    """The shower, the indices and the energy of each cell."""


class ShowerGenerator(nn.Module):
    """Draws the shower that a particle leaves in a calorimeter.

    Args:
        config: The design and its sampler.
        grid: The calorimeter.
        species: The names or PDG codes of the particles that it learns, if they are known.
    """

    def __init__(
        self, config: GeneratorConfig, grid: Calorimeter, species: Iterable[Particle] = ()
    ) -> None:
        super().__init__()
        design_class: type[ShowerDesign] = config.design_class
        if not isinstance(grid, design_class.calorimeter_types):
            accepted = " or ".join(each.kind for each in design_class.calorimeter_types)
            raise InputError(f"{design_class.name} needs {accepted}, but the data has {grid}")
        self.config = config
        self.grid = grid
        self.particles = ParticleRange()
        self.species = Species(species)
        condition_channels = ParticleRange.CHANNELS + len(self.species.channels)
        self.design = design_class(config.design_config, grid, condition_channels)

    @property
    def output_grid(self) -> Calorimeter:
        """What the drawn cells lie on: `grid`, or a coarser one for an image model."""
        return self.design.output_grid

    def name_particle(self, particle: Particle) -> Self:
        """Record the one particle that the model has learned, if its training files did not."""
        named = Species([particle])
        if self.species.codes not in ((), named.codes):
            raise InputError(f"the model has learned {names_of(self.species.codes)} already")
        self.species = named
        return self

    def particle_range(self, particle: Particle) -> ParticleRange:
        """The momenta and angles with which the model has learned this species."""
        code = self.species.checked(torch.tensor([code_of(particle)]))
        return self.species.own_ranges().get(int(code), self.particles)

    def fit(
        self, sample: HeteroData, particles: Particles | None = None, pdg: Tensor | None = None
    ) -> None:
        """Measure scales on a batch of training showers, and the range of all `particles`.

        `pdg` has the codes of those particles. Both default to the batch's.
        """
        sample_particles, cells = showers_on_grid(sample, self.grid)
        self.design.fit(sample_particles, cells)
        particles = sample_particles if particles is None else particles
        self.particles.fit(particles)
        self.species.fit(particles, pdg_codes(sample) if pdg is None else pdg)

    def forward(self, data: HeteroData) -> dict[str, Tensor]:
        """The design's training losses on a batch of showers, by name."""
        particles, cells = showers_on_grid(data, self.grid, self.particles.quantiles.device)
        pdg = self.species.checked(pdg_codes(data).to(cells.shower.device))
        return self.design.losses(particles, self._condition(particles, pdg), cells)

    def generate(
        self,
        momentum: ArrayLike | Tensor,
        theta: Angles = None,
        phi: Angles = None,
        *,
        particle: Particle | Sequence[Particle] | Codes = UNKNOWN,
        seed: int | None = None,
        first: int = 0,
        steps: int | None = None,
    ) -> Batch:
        """One shower for each momentum, as `open_dataset` would give them.

        Args:
            momentum: In GeV: a number, or one for each shower.
            theta: In degrees from the z axis. The default is drawn as in training.
            phi: In degrees from the x axis. The default is drawn as in training.
            particle: A name such as `e-`, or a PDG code: one, or one for each shower. A model of
                one species needs none.
            seed: With its number, the seed decides a shower. The default is a fresh one, which each
                shower has as `seed`.
            first: The number of the first shower. The others count on from it.
            steps: For a diffusion design. The default is the config's.

        Raises:
            InputError: A momentum or angle is more than 1% outside the training range, or the
                model has not learned the particle.
        """
        seed = chosen_seed(seed)
        named = particle.tolist() if isinstance(particle, Tensor) else particle
        pdg = torch.tensor([code_of(each) for each in np.ravel(named).tolist()], dtype=torch.long)
        self.species.require_on_record(pdg)
        drawn = self.draw(momentum, theta, phi, seed, first, steps, pdg)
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
        pdg: Codes = UNKNOWN,
    ) -> DrawnShowers:
        """Like `generate`, but gives arrays."""
        if seed < 0 or first < 0:
            raise InputError("expected a seed and first of at least 0")
        given = self.check(momentum, theta, phi, pdg)
        codes = given.pop("pdg")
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
            particles = Particles(**self._draw_angles(sampling, codes[start:stop]) | given_here)
            deposits = self.deposits(particles, sampling, codes[start:stop])
            self._require_on_grid(deposits, stop - start)
            shower, cell, energy = self.read_out(deposits).numpy()
            particle_batches.append(torch.stack(particles).cpu().numpy())
            cell_batches.append((shower + start, cell, energy))
        columns = np.concatenate(particle_batches, axis=1)
        shower, cell, energy = map(np.concatenate, zip(*cell_batches, strict=True))
        by_name = dict(zip(Particles._fields, columns, strict=True))
        if self.species.codes:
            by_name["pdg"] = codes.cpu().numpy()
        return DrawnShowers(by_name, (shower, cell, energy))

    def deposits(
        self, particles: Particles, sampling: Sampling, pdg: Tensor | None = None
    ) -> Cells:
        """What the design draws, before the read-out. Only several species need `pdg`."""
        return self.design.sample(particles, self._condition(particles, pdg), sampling)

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

    def check(
        self, momentum: ArrayLike | Tensor, theta: Angles, phi: Angles, pdg: Codes = UNKNOWN
    ) -> dict[str, Tensor]:
        """The given values, one per shower. Refuses particles that training did not cover."""
        given = {
            name: torch.as_tensor(values).to(self.particles.quantiles).flatten()
            for name, values in zip(Particles._fields, (momentum, theta, phi), strict=True)
            if values is not None
        }
        given["pdg"] = torch.as_tensor(pdg, device=given["momentum"].device).long().flatten()
        lengths = {len(values) for values in given.values()}
        if 0 in lengths or len(lengths - {1}) > 1:
            counts = ", ".join(
                f"{len(values)} of {name}" for name, values in given.items() if len(values) != 1
            )
            raise InputError(f"expected one value, or one for each shower, but got {counts}")
        given = {name: values.expand(max(lengths)).clone() for name, values in given.items()}
        codes = self.species.checked(given.pop("pdg"))
        for code in codes.unique().tolist():
            acceptance = self.particle_range(code).acceptance()
            with naming(name_of(code)) if self.species.channels else nullcontext():
                for name, values in given.items():
                    acceptance.require(name, values[codes == code])
        return given | {"pdg": codes}

    def _condition(self, particles: Particles, pdg: Tensor | None) -> Tensor:
        condition = self.particles(particles)
        if not self.species.channels:
            return condition
        return torch.cat([condition, self.species(pdg).to(condition.dtype)], dim=1)

    def _draw_angles(self, sampling: Sampling, pdg: Tensor) -> dict[str, Tensor]:
        """Drawn even where they are given, so that the shower's own numbers stay the same."""
        uniform = sampling.uniform(2)
        angles = {}
        for name, numbers in zip(("theta", "phi"), uniform.unbind(1), strict=True):
            angles[name] = self.particles.draw(name, numbers)
            for code, own_range in self.species.own_ranges().items():
                angles[name] = own_range.draw(name, numbers).where(pdg == code, angles[name])
        return angles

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
