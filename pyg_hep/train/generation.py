"""The task that trains any shower generator."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError, naming
from pyg_hep.io.epic_images import EpicImagesFile
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation.layer_profile import Profile
from pyg_hep.models.generation.showers import Particles, showers_on_grid
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.task import Task

__all__ = ["GenerationTask"]

_SHOWERS_FOR_SCALES = 10_000


class GenerationTask(Task):
    """Builds a `ShowerGenerator` for a data set, and trains its two stages together."""

    model: ShowerGenerator

    def __init__(self, design: GeneratorConfig, config: TrainingConfig, data: EventDataset) -> None:
        grid = data.require_grid("training a generator")
        if data.format == EpicImagesFile.format:
            raise InputError(f"{data.name}: holds voxel images, but training needs cells")
        super().__init__(ShowerGenerator(design, grid), config)
        self._fit(data)
        self._sums: dict[str, float] = defaultdict(float)
        self._showers = 0

    def loss(self, batch: Batch) -> Tensor:
        """The sum of the stages' losses."""
        return torch.stack(list(self.model(batch).values())).sum()

    def on_validation_start(self) -> None:
        """Start new sums."""
        self._sums, self._showers = defaultdict(float), 0

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        """Add a batch's losses, with the same noise at every validation."""
        with torch.random.fork_rng():
            torch.manual_seed(batch_idx)
            for stage, loss in self.model(batch).items():
                self._sums[stage] += float(loss) * batch.num_graphs
        self._showers += batch.num_graphs

    def validation_scores(self) -> dict[str, float | None]:
        """The mean loss of each stage."""
        return {f"{stage}_loss": total / self._showers for stage, total in self._sums.items()}

    def _fit(self, data: EventDataset) -> None:
        """Measure the scales. This pass also reports a bad cell now, not hours into training."""
        particles, busiest = [], []
        for block in data.blocks():
            with naming(data.name):
                found, cells = showers_on_grid(data.collate(block), self.model.grid)
            particles.append(torch.stack(found))
            profile = Profile.of(cells, len(block.sizes), self.model.grid)
            busiest.append(profile.hits.amax(dim=1).numpy())
        if not np.concatenate(busiest).any():
            raise InputError(f"{data.name}: no shower has a cell over threshold to train on")
        # The largest and densest showers are always in the sample, since they set the ranges.
        order = np.random.default_rng(self.config.seed).permutation(len(data))
        extremes = np.argsort([data.sizes, np.concatenate(busiest)])[:, -10:]
        chosen = np.union1d(order[:_SHOWERS_FOR_SCALES], extremes)
        with naming(data.name):
            self.model.fit(data.batch(chosen), Particles(*torch.cat(particles, dim=1)))
