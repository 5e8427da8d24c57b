"""Compares files of generated showers with Geant4's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyg_hep.errors import InputError
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.opening import open_files
from pyg_hep.io.origin import in_job_order
from pyg_hep.io.outputs import PathLike
from pyg_hep.metrics import ShowerSample
from pyg_hep.progress import progress_bar

__all__ = ["ShowerScorer"]


class ShowerScorer:
    """Call `score`, and then `figures` if they are wanted."""

    FIGURES = "layer_maps", "response", "distributions", "cell_distributions"
    """All that it may draw."""

    def __init__(self, truth: EventFiles, results: Mapping[str, PathLike]) -> None:
        truth.require_grid("comparing", particles=False)
        truth.require_fields("comparing", "momentum")
        options = truth.options.model_dump(exclude_none=True)
        files = {name: open_files(path, **options) for name, path in results.items()}
        for data in files.values():
            in_job_order([reader.file for reader in data.readers], one_result=True)
        self._truth = _summarize(truth)
        self._samples = {name: _summarize(data) for name, data in files.items()}
        for name, sample in self._samples.items():
            # On different grids or thresholds, a classifier would only learn the difference.
            if sample.voxels.grid != self._truth.voxels.grid:
                raise InputError(
                    f"{files[name].name}: has {sample.grid}, "
                    f"but {truth.name} has {self._truth.grid}"
                )

    def score(self, progress: bool) -> dict[str, Any]:
        """What `metrics.json` holds."""
        most = max(sample.voxels.showers for sample in self._samples.values())
        with progress_bar(progress, "classifying", len(self._samples) + 1, unit=" samples") as bar:
            scores: dict[str, Any] = {"geant4": self._truth.compare_halves(most), "generators": {}}
            bar.update()
            for name, sample in self._samples.items():
                scores["generators"][name] = self._truth.compare(sample)
                bar.update()
        return scores

    def figures(self, _summary: Mapping[str, Any]) -> dict[str, Any]:
        """The figures, by name."""
        from pyg_hep import plot  # matplotlib is slow to import

        truth = self._truth
        voxels = {name: sample.voxels for name, sample in self._samples.items()}
        cells = {name: sample.cells for name, sample in self._samples.items() if sample.cells}
        figures = {
            "layer_maps": plot.plot_layer_maps(truth, self._samples),
            "response": plot.plot_response(truth, self._samples),
            "distributions": plot.plot_distributions(truth.voxels, voxels),
        }
        if truth.cells and cells:
            figures["cell_distributions"] = plot.plot_distributions(truth.cells, cells)
        return figures


def _summarize(dataset: EventFiles) -> ShowerSample:
    grid = dataset.require_grid("comparing", particles=False)
    if not len(dataset):
        raise InputError(f"{dataset.name}: has no showers to compare")
    sample = ShowerSample(grid, dataset.are_voxels, "theta" in dataset.optional)
    for block in dataset.blocks():
        unknown = np.full(len(block.sizes), np.nan)
        momentum, theta = (block.events.get(name, unknown) for name in ("momentum", "theta"))
        sample.update(momentum, theta, *dataset.cells(block, grid))
    return sample
