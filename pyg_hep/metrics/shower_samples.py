"""Summaries of shower samples, and how far apart two of them are."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import wasserstein_distance

from pyg_hep.geometry import CELLS_PER_VOXEL, Calorimeter, Cylinder, Grid
from pyg_hep.metrics.calo_challenge import Features, challenge_scores, high_level_features
from pyg_hep.metrics.shower_cells import Observables
from pyg_hep.metrics.shower_features import shower_features
from pyg_hep.metrics.shower_structure import observable_means, structure_observables
from pyg_hep.metrics.two_sample import Auc, strong_auc, track_auc, voxel_auc

__all__ = ["Distributions", "ShowerSample"]

MAX_CLASSIFIED = 10_000
_MAX_CHALLENGE_SHOWERS = 100_000  # which is what its files hold
_MOMENTUM_BINS = 5
_MAX_VOXEL_NUMBERS = 1 << 25


class Distributions:
    """The paper's three distributions, at one granularity."""

    def __init__(self, grid: Calorimeter) -> None:
        self.grid = grid
        self.showers = 0
        self._energy: list[NDArray] = []
        self._hits: list[NDArray] = []
        self._image = np.zeros(np.roll(grid.shape, 1))

    def update(self, shower: NDArray, cell: NDArray, energy: NDArray, count: int) -> None:
        """Add `count` showers, as the result of `Grid.read_out`."""
        self._energy.append(np.bincount(shower, energy, count))
        self._hits.append(np.bincount(shower, minlength=count))
        self._image += self.grid.images(np.zeros_like(shower), cell, energy, 1)[0]
        self.showers += count

    @property
    def energy(self) -> NDArray:
        """Each shower's total, in GeV."""
        return np.concatenate(self._energy)

    @property
    def hits(self) -> NDArray:
        """Each shower's hits."""
        return np.concatenate(self._hits)

    @property
    def mean_image(self) -> NDArray:
        """The mean energy of each cell, (z, x, y)."""
        return self._image / self.showers

    @property
    def profile(self) -> NDArray:
        """The mean energy of each layer."""
        return self.mean_image.sum(axis=(1, 2))

    @property
    def depths(self) -> NDArray:
        """The z of each layer: in mm, or its number in a cylinder."""
        return self.grid.depths

    def distances(self, other: Distributions) -> dict[str, float | None]:
        """Earth mover's distances, in GeV, hits and mm. The profile's weights are energies."""
        profiles = (self.profile, other.profile)
        along_z = None
        if all(profile.any() for profile in profiles):
            along_z = float(wasserstein_distance(self.depths, other.depths, *profiles))
        return {
            "energy_gev": float(wasserstein_distance(self.energy, other.energy)),
            "hits": float(wasserstein_distance(self.hits, other.hits)),
            "z_profile_mm": along_z,
        }


class ShowerSample:
    """What comparisons need of a sample. The classifiers see its first 10,000 showers.

    Args:
        grid: What the sample was read out on.
        are_voxels: Its cells are voxels already, as an image model's are.
        has_particles: Its momenta and angles are known. All but the voxel classifier need them.
    """

    def __init__(
        self, grid: Calorimeter, are_voxels: bool = False, has_particles: bool = True
    ) -> None:
        self.has_particles = has_particles
        self.grid = grid
        self.voxels = Distributions(grid if are_voxels else grid.voxels())
        self.cells = None if are_voxels else Distributions(grid)
        self._momentum: list[NDArray] = []
        self._images: list[NDArray] = []
        self._features: list[NDArray] = []
        self._structure: list[Observables] = []
        self._high_level: list[Features] = []

    def update(
        self, momentum: NDArray, theta: NDArray, shower: NDArray, cell: NDArray, energy: NDArray
    ) -> None:
        """Add showers: their particles, and the result of `Grid.read_out`."""
        count = len(momentum)
        coarse = self.voxels.grid
        seen = self.voxels.showers
        voxels = shower, cell, energy
        self._momentum.append(momentum)
        if self.cells is not None:
            self.cells.update(shower, cell, energy, count)
            if isinstance(self.grid, Grid):
                voxels = coarse.read_out(shower, cell // CELLS_PER_VOXEL, energy)
            if (room := MAX_CLASSIFIED - seen) > 0:
                features = shower_features(self.grid, momentum, theta, shower, cell, energy)
                self._features.append(features[:room])
                if isinstance(self.grid, Grid):
                    structure = structure_observables(self.grid, shower, cell, energy, count)
                    self._structure.append({name: own[:room] for name, own in structure.items()})
        if isinstance(self.grid, Cylinder) and seen < _MAX_CHALLENGE_SHOWERS:
            self._high_level.append(high_level_features(self.grid, momentum, shower, cell, energy))
        self.voxels.update(*voxels, count)
        room = min(MAX_CLASSIFIED - seen, _MAX_VOXEL_NUMBERS // coarse.size - seen, count)
        if room > 0:
            shower, cell, energy = (column[voxels[0] < room] for column in voxels)
            self._images.append(coarse.images(shower, cell, energy, room).reshape(room, -1))

    def compare(self, other: ShowerSample) -> dict[str, Any]:
        """Distances and classifier AUCs. Those that need single cells are None for images."""
        cells = strong = track = None
        if self.cells is not None and other.cells is not None:
            cells = self.cells.distances(other.cells)
            if self.has_particles and other.has_particles:
                features = (np.concatenate(sample._features) for sample in (self, other))
                strong = strong_auc(*features)
                if self._structure:
                    track = track_auc(self._track_features(), other._track_features())
        voxel = voxel_auc(np.concatenate(self._images), np.concatenate(other._images))
        distances = {"voxel_emd": self.voxels.distances(other.voxels), "cell_emd": cells}
        return {
            "showers": other.voxels.showers,
            **_classifiers(voxel, strong, track),
            **distances,
            "response": other.response(self.momentum_edges()),
            "tracks_and_clusters": other.structure_means(),
            **_challenge(self._high_level_rows(), other._high_level_rows()),
        }

    def momentum_edges(self) -> NDArray:
        """Five bins of equal width in the logarithm, or one if all momenta are the same."""
        momentum = np.concatenate(self._momentum).astype(np.float64)
        low = momentum.min()
        high = momentum.max()
        return np.geomspace(low, high, _MOMENTUM_BINS + 1 if high > low else 2)

    def response(self, edges: NDArray) -> list[dict[str, Any]]:
        """In each bin of momentum: the mean of energy over momentum, and its relative spread.

        The errors are standard errors. A bin with under two showers has neither figure.
        """
        momentum = np.concatenate(self._momentum)
        ratio = (self.cells or self.voxels).energy / momentum
        rows = []
        for low, high in pairwise(edges):
            own = ratio[
                (momentum >= low) & ((momentum < high) | (high == edges[-1]) & (momentum <= high))
            ]
            row: dict[str, Any] = {
                "low_gev": float(low),
                "high_gev": float(high),
                "showers": len(own),
            }
            row |= dict.fromkeys(("mean", "mean_error", "resolution", "resolution_error"))
            if len(own) > 1 and (spread := own.std()) > 0:
                miss = (own - own.mean()) / spread
                resolution = spread / own.mean()
                root = len(own) ** 0.5
                influence = (miss**2 - 1) / 2 - resolution * miss  # the delta method
                row |= {"mean": own.mean(), "mean_error": spread / root, "resolution": resolution}
                row["resolution_error"] = resolution * influence.std() / root
            rows.append(
                {name: float(v) if isinstance(v, np.floating) else v for name, v in row.items()}
            )
        return rows

    def compare_halves(self, most: int) -> dict[str, Any]:
        """The classifiers on up to `most` even and odd showers: the best that a model can do."""
        images = np.concatenate(self._images)[: 2 * most]
        strong = track = None
        if self.cells is not None and self.has_particles:
            features = np.concatenate(self._features)[: 2 * most]
            strong = strong_auc(features[::2], features[1::2])
            if self._structure:
                features = self._track_features()[: 2 * most]
                track = track_auc(features[::2], features[1::2])
        voxel = voxel_auc(images[::2], images[1::2])
        response = self.response(self.momentum_edges())
        halves = (self._high_level_rows(slice(first, 2 * most, 2)) for first in (0, 1))
        return {
            "showers": self.voxels.showers,
            **_classifiers(voxel, strong, track),
            "response": response,
            "tracks_and_clusters": self.structure_means(),
            **_challenge(*halves),
        }

    def structure_means(self) -> dict[str, Any] | None:
        """The mean of each observable of tracks and clusters. It needs cells that are boxes."""
        return observable_means(self._observables()) if self._structure else None

    def _observables(self) -> Observables:
        names = self._structure[0]
        return {name: np.concatenate([part[name] for part in self._structure]) for name in names}

    def _track_features(self) -> NDArray:
        """The strong classifier's features, and the observables of tracks and clusters."""
        columns = [np.concatenate(self._features), *self._observables().values()]
        return np.column_stack(columns).astype(np.float32)

    def _high_level_rows(self, rows: slice = slice(None)) -> Features:
        """There are none unless the grid is a cylinder."""
        return {
            name: np.concatenate([part[name] for part in self._high_level])[
                :_MAX_CHALLENGE_SHOWERS
            ][rows]
            for name in next(iter(self._high_level), ())
        }


def _challenge(real: Features, other: Features) -> dict[str, Any]:
    return {"calo_challenge": challenge_scores(real, other)} if real else {}


def _classifiers(voxel: Auc | None, strong: Auc | None, track: Auc | None) -> dict[str, Any]:
    results = {"voxel_classifier": voxel, "strong_classifier": strong, "track_classifier": track}
    return {name: None if auc is None else auc._asdict() for name, auc in results.items()}
