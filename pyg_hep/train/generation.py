"""Builds and trains any shower generator."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.data import Batch

from pyg_hep.data import EventDataset, Step
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Calorimeter
from pyg_hep.io.formats.epic_images import EpicImagesFile
from pyg_hep.io.species import UNKNOWN, names_of
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation.cells import Particles, pdg_codes, showers_on_grid
from pyg_hep.train.copy_weights import copy_generator, copy_matching
from pyg_hep.train.task import Task

__all__ = ["GenerationTask", "new_generator"]

_SHOWERS_FOR_SCALES = 10_000
_CELLS_FOR_SCALES = 2_000_000
_EXTREME_SHOWERS = 10
_STEEPEST_THETA = 80.0


class _Survey(NamedTuple):
    """What is known of every training shower."""

    particles: Particles
    pdg: Tensor
    fullest_layer: NDArray
    """The number of hits in its fullest layer."""


class GenerationTask(Task):
    """Trains a generator on all of its design's losses together."""

    model: ShowerGenerator

    def loss(self, step: Step) -> Tensor:
        """The sum of the design's losses."""
        return torch.stack(list(self.model(step.batch).values())).sum()

    def scores(self, held_out: Iterable[Batch]) -> dict[str, float | None]:
        """The mean of each loss, with the same noise at every validation."""
        sums = defaultdict[str, float](float)
        showers = 0
        for number, batch in enumerate(held_out):
            torch.manual_seed(number)
            for name, loss in self.model(batch).items():
                sums[name] += float(loss) * batch.num_graphs
            showers += batch.num_graphs
        return {f"{name}_loss": total / showers for name, total in sums.items()}


def new_generator(
    design: GeneratorConfig, data: EventDataset, seed: int, source: ShowerGenerator | None = None
) -> ShowerGenerator:
    """A generator with the data's scales, and with the weights of `source` if there is one."""
    grid = data.require_grid("training a generator")
    if data.format == EpicImagesFile.format:
        raise InputError(f"{data.name}: holds voxel images, but training needs cells")
    survey = _survey(data, grid)
    with naming(data.name):
        model = ShowerGenerator(design, grid, _species(survey.pdg))
    lit_share = data.sizes.mean() / grid.layer_shapes.prod(axis=1).sum()
    if lit_share > 0 and (advice := model.design.advice(lit_share)):
        message = "note: the showers of %s light %.2g%% of the cells; %s"
        logging.getLogger(__name__).warning(message, data.name, 100 * lit_share, advice)
    if source is not None and source.grid == grid:
        # Measuring replaces the buffers that are scales, and leaves any others.
        copy_matching(source.state_dict(), model.state_dict())
    _measure_scales(model, data, survey, seed)
    if any(map(is_lazy, model.parameters())):  # such layers take their width from an input
        model(data.batch([int(data.sizes.argmax())]))
    if source is not None:
        copy_generator(source, model)
    return model


def _species(pdg: Tensor) -> list[int]:
    """The codes that the showers have. All must have one, or none."""
    known = pdg[pdg != UNKNOWN].unique().tolist()
    if known and (unnamed := int((pdg == UNKNOWN).sum())):
        raise InputError(
            f"has showers of {names_of(known)}, but {unnamed:,} name no particle; if all are of "
            f"one, give --particle, or else first `convert` the unnamed files with --particle"
        )
    return known


def _measure_scales(model: ShowerGenerator, data: EventDataset, survey: _Survey, seed: int) -> None:
    """Fit a generator's scales and range to the data."""
    if not survey.fullest_layer.any():
        raise InputError(f"{data.name}: no shower has a cell over threshold to train on")
    count = min(_SHOWERS_FOR_SCALES, int(_CELLS_FOR_SCALES / data.sizes.mean()))
    at_random = np.random.default_rng(seed).permutation(len(data))[:count]
    # The largest and densest showers are always in the sample, since they set the ranges.
    extremes = np.argsort([data.sizes, survey.fullest_layer])[:, -_EXTREME_SHOWERS:]
    with naming(data.name):
        model.fit(data.batch(np.union1d(at_random, extremes)), survey.particles, survey.pdg)


def _survey(data: EventDataset, grid: Calorimeter) -> _Survey:
    """Reads every shower, so that a bad cell is reported now, and not later."""
    codes = []
    particle_blocks = []
    fullest_layer = []
    for block in data.blocks():
        with naming(data.name):
            batch = data.collate(block)
            particles, cells = showers_on_grid(batch, grid)
        theta = float(particles.theta.abs().max())
        if theta > _STEEPEST_THETA:
            raise InputError(
                f"{data.name}: has a particle at {theta:.3g} degrees to z, but showers must cross "
                f"the layers; give --axis, the axis that they run along"
            )
        particle_blocks.append(torch.stack(particles))
        codes.append(pdg_codes(batch))
        hits = cells.hits_by_layer(len(block.sizes), grid.lattice)
        fullest_layer.append(hits.amax(dim=1).numpy())
    particles = Particles(*torch.cat(particle_blocks, dim=1))
    return _Survey(particles, torch.cat(codes), np.concatenate(fullest_layer))
