"""Builds and trains any shower generator."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep.data import EventDataset, Step
from pyg_hep.errors import InputError, naming
from pyg_hep.io.formats.epic_images import EpicImagesFile
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation.layer_profile import Profile
from pyg_hep.models.generation.showers import Particles, showers_on_grid
from pyg_hep.train.task import Task

__all__ = ["GenerationTask", "new_generator"]

_SHOWERS_FOR_SCALES, _CELLS_FOR_SCALES = 10_000, 2_000_000
_STEEPEST_THETA = 80.0


class GenerationTask(Task):
    """Trains a generator's two stages together."""

    model: ShowerGenerator

    def loss(self, step: Step) -> Tensor:
        """The sum of the stages' losses."""
        return torch.stack(list(self.model(step.batch).values())).sum()

    def scores(self, held_out: Iterable[Batch]) -> dict[str, float | None]:
        """The mean loss of each stage, with the same noise at every validation."""
        sums, showers = defaultdict[str, float](float), 0
        for number, batch in enumerate(held_out):
            torch.manual_seed(number)
            for stage, loss in self.model(batch).items():
                sums[stage] += float(loss) * batch.num_graphs
            showers += batch.num_graphs
        return {f"{stage}_loss": total / showers for stage, total in sums.items()}


def new_generator(design: GeneratorConfig, data: EventDataset, seed: int) -> ShowerGenerator:
    """An untrained generator with the data's scales. A bad cell is reported now, not later."""
    grid = data.require_grid("training a generator")
    if data.format == EpicImagesFile.format:
        raise InputError(f"{data.name}: holds voxel images, but training needs cells")
    with naming(data.name):
        model = ShowerGenerator(design, grid)
    particles, busiest = [], []
    for block in data.blocks():
        with naming(data.name):
            found, cells = showers_on_grid(data.collate(block), grid)
        if (theta := float(found.theta.abs().max())) > _STEEPEST_THETA:
            raise InputError(
                f"{data.name}: has a particle at {theta:.3g} degrees to z, but showers must cross "
                f"the layers; give --axis, the axis that they run along"
            )
        particles.append(torch.stack(found))
        busiest.append(Profile.of(cells, len(block.sizes), grid.lattice).hits.amax(dim=1).numpy())
    if not np.concatenate(busiest).any():
        raise InputError(f"{data.name}: no shower has a cell over threshold to train on")
    # The largest and densest showers are always in the sample, since they set the ranges.
    order = np.random.default_rng(seed).permutation(len(data))
    extremes = np.argsort([data.sizes, np.concatenate(busiest)])[:, -10:]
    count = min(_SHOWERS_FOR_SCALES, int(_CELLS_FOR_SCALES / data.sizes.mean()))
    with naming(data.name):
        model.fit(
            data.batch(np.union1d(order[:count], extremes)), Particles(*torch.cat(particles, 1))
        )
    return model
