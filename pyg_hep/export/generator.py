"""A shower generator as a function of one particle and its random numbers."""

import json
import math
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.errors import InputError
from pyg_hep.export.guard import Guard
from pyg_hep.geometry import Calorimeter, Cylinder
from pyg_hep.io.species import UNKNOWN, Particle, code_of
from pyg_hep.models import ShowerGenerator
from pyg_hep.models.generation.cells import Cells, Particles
from pyg_hep.models.generation.sampling import Distribution, Sampling, SamplingPlan
from pyg_hep.ops.kernels.choice import BELOW_ONE

__all__ = ["GivenSampling", "OneShower"]

Tables = dict[Distribution, Tensor]
"""Random numbers of each distribution, with one row per shower."""

_TRIES = 16


class GivenSampling(Sampling):
    """Takes its numbers from tables, from left to right.

    A draw per cell takes room for the most cells, so that each number has a fixed job.
    """

    def __init__(self, plan: SamplingPlan, tables: Tables) -> None:
        super().__init__(plan)
        self.tables = tables
        self.used = dict.fromkeys(tables, 0)

    def draw(
        self, distribution: Distribution, shape: tuple[int, ...], shower: Tensor | None
    ) -> Tensor:
        """The next columns."""
        rows_per_shower = 1 if shower is None else self.plan.most_cells
        start = self.used[distribution]
        stop = start + rows_per_shower * math.prod(shape)
        self.used[distribution] = stop
        columns = self._columns(distribution, start, stop)
        showers = columns.size(0)
        numbers = columns.reshape(showers * rows_per_shower, *shape)
        if shower is None:
            return numbers
        sizes = ops.segment_sum(torch.ones_like(shower), shower, showers)
        first_cell = (sizes.cumsum(0) - sizes)[shower]
        rank = torch.arange(shower.size(0)) - first_cell
        return numbers.index_select(0, shower * rows_per_shower + rank)

    def _columns(self, distribution: Distribution, start: int, stop: int) -> Tensor:
        return self.tables[distribution][:, start:stop]


class _RecordedSampling(GivenSampling):
    """Makes up one shower's numbers as they are needed, and keeps them."""

    def __init__(self, plan: SamplingPlan, seed: int) -> None:
        super().__init__(plan, {"uniform": torch.empty(1, 0), "normal": torch.empty(1, 0)})
        self.stream = torch.Generator().manual_seed(seed)

    def _columns(self, distribution: Distribution, start: int, stop: int) -> Tensor:
        draw = torch.rand if distribution == "uniform" else torch.randn
        numbers = draw(1, stop - start, generator=self.stream)
        self.tables[distribution] = torch.cat([self.tables[distribution], numbers], dim=1)
        return numbers


class _Centres(nn.Module):
    """A calorimeter's `centres`, from a table."""

    def __init__(self, grid: Calorimeter) -> None:
        super().__init__()
        self.grid = grid
        if isinstance(grid, Cylinder):
            # Row n is the cell with the number n. A cell that its layer lacks is never asked for.
            cell = np.column_stack(grid.cell_indices(np.arange(grid.size))[1:])
            cell[:, :2] %= grid.layer_shapes[cell[:, 2]]
        else:
            # Row n holds the x, the y and the z of the cells with index n.
            cell = np.column_stack([np.arange(max(grid.shape))] * 3)
        self.table = torch.from_numpy(grid.centres(cell))

    def forward(self, cell: Tensor) -> Tensor:
        if isinstance(self.grid, Cylinder):
            return self.table.index_select(0, self.grid.cell_numbers(0, cell))
        return self.table.gather(0, cell)


class OneShower(nn.Module):
    """Takes momentum, theta and phi, each (1,), and the random numbers; gives the cells.

    A cylinder lies about the particle's own line, so it takes no angles. A model of several species
    also takes `pdg` (1,), unless `particle` fixes that.

    Unless the design is `traced_alone`, a small fixed shower is drawn beside the real one. So no
    tensor is ever empty, which many ONNX operators leave undefined.
    """

    outputs = ("cell", "pos", "energy")

    def __init__(
        self, model: ShowerGenerator, steps: int | None, particle: Particle | None
    ) -> None:
        super().__init__()
        if not model.design.traceable:
            raise InputError(f"the design {model.design.name} cannot be exported")
        self.model = model
        self.grid = model.output_grid
        self.plan = model.sampling_plan(steps)
        asked = torch.tensor([UNKNOWN if particle is None else code_of(particle)])
        model.species.require_on_record(asked)
        self.takes_pdg = particle is None and bool(model.species.channels)
        codes = model.species.codes if self.takes_pdg else model.species.checked(asked).tolist()
        ranges = {code: model.particle_range(code) for code in codes}
        self.acceptances = {code: own.acceptance() for code, own in ranges.items()}
        takes_angles = not isinstance(self.grid, Cylinder)
        self.particle_inputs = ["momentum", "theta", "phi"] if takes_angles else ["momentum"]
        expected = "a momentum, theta and phi" if takes_angles else "a momentum"
        expected = f"a learned pdg, {expected}" if self.takes_pdg else expected
        self.guard = Guard(
            f"expected {expected} within the training range, "
            f"uniform numbers from 0 to 1, and finite normal ones"
        )
        self.centres = _Centres(self.grid)
        # The fixed shower is that of the first species, with its least momentum, theta and phi.
        self.fixed_pdg = torch.tensor(codes[:1])
        self.fixed_particle = ranges[codes[0]].quantiles[:, :1].clone()
        self.fixed_numbers = self._fixed_numbers()
        self.inputs = [*self.particle_inputs, *self.fixed_numbers]
        self.inputs += ["pdg"] if self.takes_pdg else []
        whole_range = model.particles if self.takes_pdg else ranges[codes[0]]
        species = {code: own.limits() for code, own in ranges.items() if code != UNKNOWN}
        self.metadata = {
            "grid": self.grid.model_dump_json(),
            "limits": json.dumps(whole_range.limits()),
            "species": json.dumps(species),
        }

    def example(self) -> tuple[tuple[Tensor, ...], Any]:
        """Inputs to trace. No size varies."""
        particle = self.fixed_particle[: len(self.particle_inputs)]
        numbers = [table[0] for table in self.fixed_numbers.values()]
        pdg = [self.fixed_pdg] if self.takes_pdg else []
        return tuple(row.clone() for row in (*particle, *numbers, *pdg)), None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cell indices (N, 3), their centres in mm (N, 3) and their energies in GeV (N,)."""
        given = dict(zip(self.inputs, inputs, strict=True))
        pdg = given.get("pdg", self.fixed_pdg)
        particle = Particles(*self.fixed_particle)
        particle = particle._replace(**{name: given[name] for name in self.particle_inputs})
        tables = {name: given[name][None] for name in self.fixed_numbers}
        covered = [(pdg == code) & own.covers(particle) for code, own in self.acceptances.items()]
        allowed = reduce(torch.logical_or, covered)
        for distribution, numbers in tables.items():
            allowed = allowed & _could_be_drawn(numbers, distribution)
        if "uniform" in tables:
            # `ops.choose` multiplies by this, but the exporter drops a factor so near to 1.
            tables["uniform"] = tables["uniform"].clamp(max=BELOW_ONE)
        particles = self.guard(torch.stack(particle), allowed)
        if not self.model.design.traced_alone:
            particles = torch.cat([particles, self.fixed_particle], dim=1)
            pdg = torch.cat([pdg, self.fixed_pdg])
            tables = {
                name: torch.cat([tables[name], fixed]) for name, fixed in self.fixed_numbers.items()
            }
        deposits = self.model.deposits(
            Particles(*particles.unbind()), GivenSampling(self.plan, tables), pdg
        )

        if self.model.design.gives_distinct_cells and self.model.design.traced_alone:
            # Nothing is merged and there is no second shower, so this can be brief.
            cells = self.model.read_out(deposits)
            return cells.cell, self.centres(cells.cell), cells.energy
        cells = self.model.read_out(self._with_spare_cell(deposits))
        pos = self.centres(cells.cell)
        real = (cells.shower == 0).nonzero().squeeze(1)
        return (
            cells.cell.index_select(0, real),
            pos.index_select(0, real),
            cells.energy.index_select(0, real),
        )

    def _fixed_numbers(self) -> Tables:
        """Random numbers that give the fixed particle a shower with a cell, if one is needed."""
        for seed in range(_TRIES):
            sampling = _RecordedSampling(self.plan, seed)
            deposits = self.model.deposits(
                Particles(*self.fixed_particle), sampling, self.fixed_pdg
            )
            if len(deposits.shower) or self.model.design.traced_alone:
                return {name: table for name, table in sampling.tables.items() if table.numel()}
        raise InputError(f"the model drew {_TRIES} showers with no cell; train it for longer")

    def _with_spare_cell(self, deposits: Cells) -> Cells:
        """Adds a cell to the second shower, so that no tensor of the read-out is empty."""
        spare = Cells(
            shower=torch.ones(1, dtype=torch.long),
            cell=torch.zeros(1, 3, dtype=torch.long),
            energy=torch.tensor([2 * self.grid.threshold]),
        )
        return Cells(*(torch.cat(pair) for pair in zip(deposits, spare, strict=True)))


def _could_be_drawn(numbers: Tensor, distribution: Distribution) -> Tensor:
    """Whether all are in the distribution's range. The difference is NaN for NaN and infinity."""
    in_range = numbers.clamp(0, 1) if distribution == "uniform" else numbers
    return (numbers - in_range).abs().sum() == 0
