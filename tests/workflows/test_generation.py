import numpy as np
import pytest

import pyg_hep
from pyg_hep import InputError
from pyg_hep.geometry import EPIC
from tests.helpers import (
    SHARED,
    needs_shared,
    read,
    sample_columns,
    small_generator,
    write,
    yardstick,
)


@pytest.fixture
def geant4(tmp_path):
    return write(tmp_path / "geant4.h5", sample_columns("calorimeter", 70))


def test_like_copies_the_particles_and_the_seed_decides_the_showers(geant4, tmp_path):
    model = small_generator("fpcd")
    first, again, other = (
        read(pyg_hep.generate(tmp_path / "g.h5", model, like=geant4, seed=seed))
        for seed in (1, 1, 2)
    )
    cells, cluster = first["hcal_cells"], first["cluster"]
    assert np.array_equal(cluster[:, :2], read(geant4)["cluster"][:, :2])
    np.testing.assert_allclose(cluster[:, 2:], cells[..., [0, 4]].sum(axis=1), rtol=1e-5)
    assert np.array_equal(cells, again["hcal_cells"])
    assert not np.array_equal(cells, other["hcal_cells"])


def test_showers_of_one_momentum_all_differ_and_draw_their_angles_as_in_training(tmp_path):
    model = small_generator("fpcd-paper")
    showers = read(pyg_hep.generate(tmp_path / "g.h5", model, momentum=10, events=200))
    momentum, theta, energy, _ = showers["cluster"].T
    assert (momentum == 10).all()
    assert len(np.unique(energy[energy > 0])) == (energy > 0).sum() > 100
    assert (theta.mean(), theta.std()) == pytest.approx((17, 2.86 / 12**0.5), abs=0.25)
    assert np.histogram(showers["phi"], 4, (-180, 180))[0].min() > 25


def test_cells_and_images_are_compared_together(geant4, tmp_path):
    images = pyg_hep.generate(tmp_path / "$_i.h5", small_generator("caloscore"), like=geant4)
    assert read(images)["calo_images"].shape == (70, 11, 11, 11)
    scores = pyg_hep.evaluate(geant4, [geant4, images], tmp_path / "out")["generators"]
    assert set(scores["geant4"]["cell_emd"].values()) == {0}
    assert scores["geant4"]["strong_classifier"]["auc"] == pytest.approx(0.5)
    assert scores["$_i"]["strong_classifier"] is scores["$_i"]["cell_emd"] is None
    assert scores["$_i"]["voxel_emd"]["hits"] > 1
    figures = {"layer_maps.png", "distributions.png", "cell_distributions.png"}
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == figures


def test_both_samples_get_one_threshold_and_binning(geant4, tmp_path):
    columns = read(geant4)
    cells = columns["hcal_cells"]
    cells[:, -1] = [1e-4, 0, 0, 3821.5, 1]
    cells[..., 1:4] += np.random.default_rng(0).uniform(-0.49, 0.49, (70, 512, 3)) * EPIC.pitch
    scores = pyg_hep.evaluate(geant4, write(tmp_path / "smeared.h5", columns))
    assert set(scores["generators"]["smeared"]["cell_emd"].values()) == {0}


def test_showers_with_no_cells_can_be_scored_and_drawn(geant4, tmp_path):
    columns = read(geant4)
    empty = write(tmp_path / "empty.h5", columns | {"hcal_cells": 0 * columns["hcal_cells"]})
    distances = pyg_hep.evaluate(geant4, empty, tmp_path / "out")["generators"]["empty"]["cell_emd"]
    energy, hits = columns["cluster"][:, 2:].mean(axis=0)
    assert distances.pop("z_profile_mm") is None
    assert distances == pytest.approx({"energy_gev": energy, "hits": hits}, rel=1e-5)
    assert "0 hits" in pyg_hep.show(empty, out=tmp_path / "e.png").subfigs[0].get_suptitle()


def test_another_grid_or_range_is_refused_and_leaves_nothing(geant4, tmp_path):
    columns = read(geant4)
    fine = EPIC.model_copy(update={"pitch": (50.0, 50.0, 23.4)}).model_dump_json()
    shifted = columns["hcal_cells"] + np.array([0, 30, 0, 0, 0], np.float32)
    for change, attributes, message in (
        ({}, {"grid": fine}, "50 x 50 x 23.4 mm.* but the model's grid has .* 100 x 100"),
        ({"hcal_cells": shifted}, {}, "is off the grid"),
        (
            {"cluster": columns["cluster"] * [3, 1, 1, 1]},
            {},
            "outside what the model was trained on",
        ),
    ):
        with pytest.raises(InputError, match=rf"geant4\.h5: .*{message}"):
            pyg_hep.generate(tmp_path / "g.h5", like=write(geant4, columns | change, **attributes))
    assert list(tmp_path.iterdir()) == [geant4]


def test_the_display_holds_all_of_a_shower_s_energy_in_each_view(geant4):
    figure = pyg_hep.show(geant4, 5, model="epic-fpcd")
    sums = [ax.collections[0].get_array().sum() for ax in figure.subfigs[0].axes[:3]]
    assert sums == pytest.approx([1000 * read(geant4)["cluster"][5, 2]] * 3, rel=1e-4)
    assert figure.subfigs[1].get_suptitle().startswith("Generated")


@needs_shared
@pytest.mark.slow
def test_the_bundled_model_against_the_yardstick(tmp_path):
    geant4 = SHARED / "data/calorimeter_validation.h5"
    scores = yardstick("showers", geant4, pyg_hep.generate(tmp_path / "g.h5", like=geant4))
    assert scores["classifier_auc"] <= 0.85
    assert scores["invalid_hit_share"] == 0
