import numpy as np
import pytest
from scipy import ndimage, stats

import pyg_hep
from pyg_hep.geometry import EPIC
from pyg_hep.metrics import Distributions, ShowerSample
from pyg_hep.metrics.shower_features import shower_features
from pyg_hep.metrics.two_sample import strong_auc, track_auc, voxel_auc


def sample(rows):
    showers = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter"))
    columns = showers.columns(rows)
    return columns.events["momentum"], columns.events["theta"], *showers.cells(columns, EPIC)


def test_earth_mover_s_distances_by_hand():
    """The profile's values are depths, and its weights energies."""
    first, second = Distributions(EPIC), Distributions(EPIC)
    first.update(np.array([0, 0]), np.array([[5, 5, 0], [5, 5, 10]]), np.array([3.0, 1]), 1)
    second.update(np.array([0]), np.array([[9, 9, 0]]), np.array([1.0]), 2)
    expected = {"energy_gev": 3.5, "hits": 1.5, "z_profile_mm": 234 / 4}
    assert first.distances(second) == pytest.approx(expected)


def test_cluster_features_equal_scipy_s_labelling():
    *particles, shower, cell, energy = sample(range(12))
    features = shower_features(EPIC, *particles, shower, cell, energy)
    for row, image in zip(features, EPIC.images(shower, cell, energy, 12), strict=True):
        sizes = np.bincount(ndimage.label(image)[0].ravel())[1:]
        expected = np.array([len(sizes), (sizes == 1).sum(), sizes.max()]) / sizes.sum()
        assert row[-3:] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("classifier", [strong_auc, track_auc, voxel_auc])
@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_auc_of_shifted_gaussians(classifier, shift):
    real, other = np.random.default_rng(0).normal(size=(2, 900, 2))
    result = classifier(real, other + np.array([shift, 0]))
    assert result.auc == pytest.approx(stats.norm.cdf(shift / 2**0.5), abs=0.04)
    if not shift:
        assert result.error == pytest.approx((1 / (6 * 900)) ** 0.5, rel=0.02)
    assert classifier(real[:20], other) is None


def test_only_the_strong_classifier_sees_inside_voxels():
    real, blurred = ShowerSample(EPIC), ShowerSample(EPIC)
    *particles, shower, cell, energy = sample(range(150))
    real.update(*particles, shower, cell, energy)
    cell = cell // 5 * 5 + np.random.default_rng(0).integers(0, 5, cell.shape)
    blurred.update(*particles, *EPIC.read_out(shower, cell, energy))
    scores = real.compare(blurred)
    assert scores["voxel_classifier"]["auc"] == pytest.approx(0.5, abs=0.01)
    assert scores["strong_classifier"]["auc"] > 0.95
    assert list(scores["voxel_emd"].values()) == pytest.approx([0, 0, 0], abs=1e-3)
