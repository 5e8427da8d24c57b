import numpy as np
import pytest
import torch

import pyg_hep
from pyg_hep import InputError
from pyg_hep.geometry import EPIC, Grid
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.train import RunConfig
from tests.helpers import (
    GENERATORS,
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
    showers = read(pyg_hep.generate(tmp_path / "g.h5", model, momentum=10, events=200, seed=0))
    momentum, theta, energy, _ = showers["cluster"].T
    assert (momentum == 10).all()
    assert len(np.unique(energy[energy > 0])) == (energy > 0).sum() > 100
    assert (theta.mean(), theta.std()) == pytest.approx((17, 2.86 / 12**0.5), abs=0.25)
    assert np.histogram(showers["phi"], 4, (-180, 180))[0].min() > 25


@pytest.mark.parametrize("name", ["showers", "fpcd"])
def test_threads_change_nothing_and_are_handed_back(name, tmp_path, monkeypatch):
    model, files = small_generator(name), []
    monkeypatch.setattr(type(model.design), "showers_per_draw", 7)
    for threads in 1, 3:
        torch.set_num_threads(threads)
        files.append(
            read(pyg_hep.generate(tmp_path / "g.h5", model, momentum=10, events=40, seed=0))
        )
        assert torch.get_num_threads() == threads
    np.testing.assert_equal(*files)
    assert np.array_equal(
        files[0]["cluster"][:, 3], model.generate([10.0] * 40, seed=0)["cell"].ptr.diff()
    )


def test_response_and_resolution_in_bins_of_momentum(geant4, tmp_path):
    columns = read(geant4)
    brighter = columns["hcal_cells"] * np.array([1.5, 1, 1, 1, 1], np.float32)
    scores = pyg_hep.evaluate(geant4, write(tmp_path / "b.h5", columns | {"hcal_cells": brighter}))
    momentum, _, energy, _ = columns["cluster"].T
    share = np.log(momentum / momentum.min()) / np.log(momentum.max() / momentum.min())
    rows = zip(scores["geant4"]["response"], scores["generators"]["b"]["response"], strict=True)
    for number, (real, other) in enumerate(rows):
        ratio = (energy / momentum)[np.minimum(5 * share, 4).astype(int) == number]
        expected = len(ratio), ratio.mean(), ratio.std() / ratio.mean(), 1.5 * ratio.mean()
        found = real["showers"], real["mean"], real["resolution"], other["mean"]
        assert found == pytest.approx(expected, rel=1e-4)


def test_a_generator_learns_another_grid_from_its_file(tmp_path):
    """Each toy shower lights one cell a layer, along its particle's line, on an uneven grid."""
    grid = Grid(shape=(9, 14, 6), origin=(-40, -30, 100), pitch=(10, 5, 20), threshold=0.01)
    random, showers = np.random.default_rng(0), 600
    theta, phi = random.uniform(0, 8, showers), random.uniform(-180, 180, showers)

    def line(theta, phi):
        slope = np.tan(np.radians(theta)) * [np.cos(np.radians(phi)), np.sin(np.radians(phi))]
        mm = slope.T[:, None] * (100 + 20 * np.arange(6))[:, None]
        across = ((mm - grid.origin[:2]) / grid.pitch[:2]).round().astype(int).reshape(-1, 2)
        return np.column_stack([across, np.tile(np.arange(6), len(theta))])

    with EpicCellsWriter(tmp_path / "toy.h5", grid) as writer:
        particles = {"momentum": np.full(showers, 3.0), "theta": theta, "phi": phi}
        writer.append(
            particles, np.arange(showers).repeat(6), line(theta, phi), np.full(6 * showers, 0.1)
        )
    training = {"batch_showers": 20, "learning_rate": 0.03, "epochs": 4}
    config = RunConfig(generator=GENERATORS["showers"], training=training)
    model = pyg_hep.train_model(config, tmp_path / "toy.h5", tmp_path / "run", progress=False)
    cells = model.generate(3, theta[:50], phi[:50], seed=0)["cell"]
    expected = {*map(tuple, np.column_stack([np.arange(50).repeat(6), line(theta[:50], phi[:50])]))}
    found = {*map(tuple, np.column_stack([cells.batch, grid.locate(cells.pos.numpy())]))}
    assert len(found & expected) > 0.9 * len(found | expected)
    assert cells.x.median() == pytest.approx(0.1, rel=0.1)


def test_cells_and_images_are_compared_together(geant4, tmp_path):
    images = pyg_hep.generate(
        tmp_path / "$_i.h5", small_generator("caloscore"), like=geant4, seed=0
    )
    assert read(images)["calo_images"].shape == (70, 11, 11, 11)
    scores = pyg_hep.evaluate(geant4, [geant4, images], tmp_path / "out")["generators"]
    assert set(scores["geant4"]["cell_emd"].values()) == {0}
    assert scores["geant4"]["strong_classifier"]["auc"] == pytest.approx(0.5)
    assert scores["$_i"]["strong_classifier"] is scores["$_i"]["cell_emd"] is None
    assert scores["$_i"]["voxel_emd"]["hits"] > 1
    figures = {"layer_maps.png", "distributions.png", "cell_distributions.png", "response.png"}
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
        ({}, {"grid": fine}, "50 x 50 x 23.4 mm.* but epic-showers has .* 100 x 100"),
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
@pytest.mark.parametrize(("model", "auc"), [("epic-showers", 0.55), ("epic-fpcd", 0.85)])
def test_the_bundled_models_against_the_yardstick(model, auc, tmp_path):
    geant4 = SHARED / "data/calorimeter_validation.h5"
    scores = yardstick(
        "showers", geant4, pyg_hep.generate(tmp_path / "g.h5", model, like=geant4, seed=0)
    )
    assert scores["classifier_auc"] <= auc
    assert scores["invalid_hit_share"] == 0
