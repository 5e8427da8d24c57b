import numpy as np
import pytest
from scipy.linalg import sqrtm

import pyg_hep
from benchmarks import layouts
from pyg_hep.cli import main
from pyg_hep.metrics.calo_challenge import high_level_features, separation_power
from pyg_hep.metrics.physics_distances import frechet_distance, kernel_distance
from tests.io.toys import RAGGED


def ragged_file(folder, name, showers, factor=1):
    columns = layouts.calo_challenge(RAGGED, showers)
    columns["showers"] = factor * columns["showers"]
    return layouts.hdf5(folder / name, columns), columns


def test_features_are_those_of_dense_layers(tmp_path):
    path, columns = ragged_file(tmp_path, "a.h5", 9)
    data = pyg_hep.open_dataset(path, binning=layouts.binning_xml(tmp_path / "b.xml", RAGGED))
    block = data.columns(range(9))
    found = high_level_features(
        data.geometry, block.events["momentum"], *data.cells(block, data.geometry)
    )
    dense = np.where(columns["showers"] >= 1e-3, columns["showers"], 0)
    assert found["response"] == pytest.approx(
        dense.sum(1, keepdims=True) / columns["incident_energies"]
    )
    assert (found["centre_r"].shape, found["width_eta"].shape) == ((9, 3), (9, 2))

    layer = dense[:, 3:53].reshape(9, 10, 5)  # the second that has voxels, as (sector, ring)
    alpha, radius = np.linspace(-np.pi, np.pi, 21)[1::2, None], np.arange(5) * 2.0 + [1, 1, 1, 1, 2]
    total = layer.sum(axis=(1, 2))
    assert found["layer_energy"][:, 1] == pytest.approx(np.log10(total + 1e-8), abs=1e-5)
    assert found["sparsity"][:, 1] == pytest.approx((layer == 0).mean(axis=(1, 2)))
    for axis, at, column in (
        ("eta", radius * np.cos(alpha), 0),
        ("phi", radius * np.sin(alpha), 0),
        ("r", radius, 1),
    ):
        centre, square = ((layer * at**n).sum(axis=(1, 2)) / (total + 1e-16) for n in (1, 2))
        assert found[f"centre_{axis}"][:, column] == pytest.approx(centre, abs=1e-4)
        assert found[f"width_{axis}"][:, column] == pytest.approx(
            np.sqrt((square - centre**2).clip(0)), abs=1e-2
        )


def test_separation_power():
    even = np.arange(1000.0)
    assert separation_power(even, even[::-1]) == separation_power(even * 0, even * 0) == 0
    assert separation_power(even, even + 1000) == separation_power(even * 0, even + 1) == 1
    # Half the bins hold p and 2p, and the others p and nothing.
    assert separation_power(even, even[:500]) == pytest.approx(1 / 3)


def test_the_distances_are_those_of_their_formulas():
    random = np.random.default_rng(0)
    real = random.normal(size=(400, 3)) @ random.normal(size=(3, 3))
    other = random.normal(0.5, 1, (300, 3))
    x, y = (own / np.abs(real).max(axis=0) for own in (real, other))
    a, b = np.cov(x.T, ddof=0), np.cov(y.T, ddof=0)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b))
    assert frechet_distance(real, other).value == pytest.approx(expected, rel=0.02)
    xx, yy, xy = (((p @ q.T / 3 + 1) ** 4).mean() for p, q in ((x, x), (y, y), (x, y)))
    assert kernel_distance(real, other).value == pytest.approx(xx + yy - 2 * xy, rel=0.05)
    for distance in frechet_distance, kernel_distance:
        assert abs(distance(real, real).value) < 0.01 * distance(real, other).value


def test_evaluate_gives_them_for_a_cylinder(tmp_path, capsys):
    truth, same, doubled = (
        ragged_file(tmp_path, n, 110, f)[0] for n, f in (("a.h5", 1), ("b.h5", 1), ("c.h5", 2))
    )
    xml = layouts.binning_xml(tmp_path / "b.xml", RAGGED)
    scores = pyg_hep.evaluate(pyg_hep.open_dataset(truth, binning=xml), [same, doubled])
    like, unlike = (scores["generators"][name]["calo_challenge"] for name in "bc")
    assert set(like["separation_power"].values()) == {0}
    assert unlike["separation_power"]["centre_r"] < 0.01 < unlike["separation_power"]["response"]
    assert like["fpd"]["value"] < 0.1 * unlike["fpd"]["value"]
    assert scores["geant4"]["calo_challenge"]["high_level_classifier"]["showers"] == 55
    assert main(["evaluate", str(truth), str(doubled), "--binning", str(xml)]) == 0
    assert f"{1000 * unlike['fpd']['value']:.3f}" in capsys.readouterr().out
