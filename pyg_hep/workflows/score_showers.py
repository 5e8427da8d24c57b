"""Compares files of generated showers with Geant4's."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyg_hep.errors import InputError
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.opening import open_with_known_binning
from pyg_hep.io.origin import in_job_order
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.species import UNKNOWN, name_of, names_of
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
        files = {
            name: open_with_known_binning(path, [truth.geometry], **options)
            for name, path in results.items()
        }
        for data in files.values():
            in_job_order([reader.file for reader in data.readers], one_result=True)
        self._truth, species = _summarize(truth)
        self._samples = {}
        for name, data in files.items():
            self._samples[name], own_species = _summarize(data)
            if _surely_lacks(species, own_species) or _surely_lacks(own_species, species):
                raise InputError(
                    f"{data.name}: has showers of {names_of(own_species)}, but {truth.name} has "
                    f"{names_of(species)}; to compare them anyway, give --particle unknown"
                )
        for name, sample in self._samples.items():
            # On different grids or thresholds, a classifier would only learn the difference.
            if sample.voxels.grid != self._truth.voxels.grid:
                raise InputError(
                    f"{files[name].name}: has {sample.grid}, "
                    f"but {truth.name} has {self._truth.grid}"
                )
        # A model that mistook one species for another could still get their mixture right.
        self._by_species = {}
        for code in sorted(species - {UNKNOWN}) if len(species) > 1 else ():
            samples = {name: _summarize(data, code)[0] for name, data in files.items()}
            if named := {name: own for name, own in samples.items() if own.voxels.showers}:
                self._by_species[name_of(code)] = _summarize(truth, code)[0], named

    def score(self, progress: bool) -> dict[str, Any]:
        """What `metrics.json` holds."""
        groups = [(self._truth, self._samples), *self._by_species.values()]
        total = sum(len(samples) + 1 for _, samples in groups)
        with progress_bar(progress, "classifying", total, unit=" samples") as bar:
            scores, *by_species = (_compare(*group, bar.update) for group in groups)
        if by_species:
            scores["by_particle"] = dict(zip(self._by_species, by_species, strict=True))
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


def _surely_lacks(species: set[int], others: set[int]) -> bool:
    """Whether one of `others` is missing. Showers of an unknown particle could be of any."""
    return UNKNOWN not in species and bool(others - species - {UNKNOWN})


def _compare(
    truth: ShowerSample, samples: Mapping[str, ShowerSample], count_one: Callable[[], object]
) -> dict[str, Any]:
    most = max(sample.voxels.showers for sample in samples.values())
    scores: dict[str, Any] = {"geant4": truth.compare_halves(most), "generators": {}}
    count_one()
    for name, sample in samples.items():
        scores["generators"][name] = truth.compare(sample)
        count_one()
    return scores


def _summarize(dataset: EventFiles, only: int | None = None) -> tuple[ShowerSample, set[int]]:
    """All showers, or those with the PDG code `only`, and the codes that the files have."""
    grid = dataset.require_grid("comparing", particles=False)
    if not len(dataset):
        raise InputError(f"{dataset.name}: has no showers to compare")
    sample = ShowerSample(grid, dataset.are_voxels, "theta" in dataset.optional)
    species: set[int] = set()
    for block in dataset.blocks():
        species.update(block.pdg.tolist())
        if only is not None:
            if only not in block.pdg:
                continue
            block = block.take(np.flatnonzero(block.pdg == only))
        unknown = np.full(len(block.sizes), np.nan)
        momentum, theta = (block.events.get(name, unknown) for name in ("momentum", "theta"))
        sample.update(momentum, theta, *dataset.cells(block, grid))
    return sample, species
