"""A shower generator as a function of one particle and its random numbers."""

import json
import math
from typing import Any

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.errors import InputError
from pyg_hep.export.guard import Guard
from pyg_hep.geometry import Grid
from pyg_hep.models import ShowerGenerator
from pyg_hep.models.generation.sampling import Kind, Sampling
from pyg_hep.models.generation.showers import Cells, Particles

__all__ = ["GivenSampling", "OneShower"]

_KINDS: tuple[Kind, ...] = ("uniform", "normal")
_TRIES = 16


class GivenSampling(Sampling):
    """Takes its numbers from tables with a row a shower, from left to right.

    A draw for each cell takes room for the most cells, so each number has a fixed job.
    """

    def __init__(self, *design: Any, tables: dict[Kind, Tensor]) -> None:
        super().__init__(*design)
        self.tables, self.used = tables, dict.fromkeys(tables, 0)

    def draw(self, kind: Kind, shape: tuple[int, ...], shower: Tensor | None) -> Tensor:
        """The next columns."""
        start, rows = self.used[kind], 1 if shower is None else self.most_cells
        self.used[kind] += rows * math.prod(shape)
        numbers = self._columns(kind, start).reshape(-1, *shape)
        if shower is None:
            return numbers
        sizes = ops.segment_sum(torch.ones_like(shower), shower, self.tables[kind].size(0))
        rank = torch.arange(shower.size(0)) - (sizes.cumsum(0) - sizes)[shower]
        return numbers.index_select(0, shower * rows + rank)

    def _columns(self, kind: Kind, start: int) -> Tensor:
        return self.tables[kind][:, start : self.used[kind]]


class _RecordedSampling(GivenSampling):
    """Makes up one shower's numbers as they are needed, and keeps them."""

    def __init__(self, *design: Any, seed: int) -> None:
        super().__init__(*design, tables={kind: torch.empty(1, 0) for kind in _KINDS})
        self.stream = torch.Generator().manual_seed(seed)

    def _columns(self, kind: Kind, start: int) -> Tensor:
        method = torch.rand if kind == "uniform" else torch.randn
        numbers = method(1, self.used[kind] - start, generator=self.stream)
        self.tables[kind] = torch.cat([self.tables[kind], numbers], dim=1)
        return numbers


class OneShower(nn.Module):
    """Takes momentum, theta and phi, each (1,), and the random numbers; gives the cells.

    A diffusion model draws a small fixed shower beside the real one. So no tensor is ever empty,
    which many ONNX operators leave undefined.
    """

    outputs = ("cell", "pos", "energy")

    def __init__(self, model: ShowerGenerator, steps: int | None) -> None:
        super().__init__()
        if model.config.caloscore is not None:
            raise InputError("caloscore draws images, and only point-cloud generators are exported")
        if not isinstance(model.grid, Grid):
            raise InputError(f"only a grid of boxes is exported, but this has {model.grid}")
        self.model, self.design = model, (model.config, model.steps(steps), model.design.most_cells)
        self.guard = Guard(
            "expected a momentum, theta and phi within the training range, "
            "uniform numbers from 0 to 1, and finite normal ones"
        )
        self.phi_reach, self.pairs = model.particles.phi_reach(), model.config.cell_by_cell is None
        self.particle = model.particles.quantiles[:, :1].clone()
        self.numbers = {kind: row for kind, row in self._numbers().items() if row.numel()}
        self.inputs = [*Particles._fields, *self.numbers]
        limits = json.dumps(model.particles.limits())
        self.metadata = {"grid": model.grid.model_dump_json(), "limits": limits}

    def example(self) -> tuple[tuple[Tensor, ...], Any]:
        """Inputs to trace. No size varies."""
        return tuple(
            row.clone() for row in (*self.particle, *(n[0] for n in self.numbers.values()))
        ), None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cell indices (N, 3), their centres in mm (N, 3) and their energies in GeV (N,)."""
        momentum, theta, phi = inputs[:3]
        known = self.model.particles
        turn = ((phi - known.quantiles[2]).deg2rad().cos().max()).clamp(max=1).acos().rad2deg()
        allowed = known.covers("momentum", momentum) & known.covers("theta", theta)
        allowed = allowed & (turn <= self.phi_reach) & (phi * 0 == 0)
        tables = {kind: row[None] for kind, row in zip(self.numbers, inputs[3:], strict=True)}
        for kind, row in tables.items():
            inside = row.clamp(0, 1) if kind == "uniform" else row
            allowed = allowed & ((row - inside).abs().sum() == 0)  # false for NaN and infinity too
        columns = self.guard(torch.stack([momentum, theta, phi]), allowed)
        if self.pairs:
            columns = torch.cat([columns, self.particle], dim=1)
            tables = {kind: torch.cat([row, self.numbers[kind]]) for kind, row in tables.items()}
        return self._read_out(self._sample(columns, GivenSampling(*self.design, tables=tables)))

    def _sample(self, columns: Tensor, sampling: Sampling) -> Cells:
        particles = Particles(*columns.unbind())
        return self.model.design.sample(particles, self.model.particles(particles), sampling)

    def _numbers(self) -> dict[Kind, Tensor]:
        """Random numbers that give the least momentum a shower with a cell."""
        for seed in range(_TRIES):
            sampling = _RecordedSampling(*self.design, seed=seed)
            if len(self._sample(self.particle, sampling).shower) or not self.pairs:
                return sampling.tables
        raise InputError(f"the model drew {_TRIES} showers with no cell; train it for longer")

    def _read_out(self, cells: Cells) -> tuple[Tensor, Tensor, Tensor]:
        """`Grid.read_out`, for the first shower."""
        grid, (nx, ny, nz) = self.model.grid.lattice, self.model.grid.shape
        # One more cell, of a shower that is dropped, keeps these tensors from being empty too.
        key = ((cells.shower * nz + cells.cell[:, 2]) * nx + cells.cell[:, 0]) * ny + cells.cell[
            :, 1
        ]
        key, row = torch.cat([key, torch.tensor([grid.size])]).unique(return_inverse=True)
        energy = ops.segment_sum(torch.cat([cells.energy, torch.zeros(1)]), row, key.size(0))
        seen = ((key < grid.size) & (energy >= grid.threshold)).nonzero().squeeze(1)
        cell = torch.stack([key // ny % nx, key % ny, key // (nx * ny)], dim=1)
        pos = (
            cell.double() * torch.tensor(grid.pitch, dtype=torch.double)
            + torch.tensor(grid.origin, dtype=torch.double)
        ).float()
        return cell.index_select(0, seen), pos.index_select(0, seen), energy.index_select(0, seen)
