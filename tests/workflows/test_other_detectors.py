"""Three views, cylinders and cell lists, from the file to the figures."""

import numpy as np
import pytest
from torch.testing import assert_close

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.cli import main
from pyg_hep.models import Normalization, Segmenter, SegmenterConfig
from pyg_hep.train import RunConfig
from tests.helpers import GENERATORS, SEGMENTERS, needs_onnx, read, small_segmenter
from tests.io.toys import RAGGED, random_cells, random_hits

NAMES = np.array(["track", "shower"])


def run(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def config(folder, name, **sections):
    design = (
        {"segmenter": SEGMENTERS[name]} if name in SEGMENTERS else {"generator": GENERATORS[name]}
    )
    RunConfig(**design, **sections, training={"steps": 3, "validation_share": 0.2}).save(
        folder / "c.yaml"
    )
    return folder / "c.yaml"


@pytest.mark.parametrize(
    ("layout", "name"), [("numl", "hpst"), *(("dune_sparse", n) for n in SEGMENTERS)]
)
def test_three_views(tmp_path, layout, name):
    hits = random_hits(0, 3, 12)
    data, model = layouts.hdf5(tmp_path / "a.h5", getattr(layouts, layout)(hits)), tmp_path / "run"
    classes = {"track": ["muon", "proton", "pion"], "shower": ["electron", "photon"]}
    option = "--classes", *(f"{name}={','.join(own)}" for name, own in classes.items())
    run("train", config(tmp_path, name, data={"classes": classes}), "--data", data, "--out", model)
    run("predict", data, "--model", model, "--out", tmp_path / "p.h5")
    run("show", data, *option, "--model", model, "--out", tmp_path / "event.png")
    found = read(tmp_path / "p.h5")
    scores = pyg_hep.evaluate(pyg_hep.open_dataset(data, classes=classes), tmp_path / "p.h5")
    right = found["class_probability"].argmax(axis=1) == np.isin(hits["code"], [1, 7])
    assert scores["class_accuracy"] == pytest.approx(right[hits["code"] > 0].mean())
    assert (list(scores["classes"]), found["prongs"]["hits"].shape[1]) == (list(classes), 3)
    assert len(pyg_hep.show(data).axes) == 6  # the bundled model does not suit it, so only truth
    with pytest.raises(InputError, match="has the views u, v, y, but the model expects xz, yz"):
        pyg_hep.predict(data, tmp_path / "q.h5", "nova-hpst")
    assert pyg_hep.evaluate(data, tmp_path / "p.h5") == scores
    with pytest.raises(InputError, match=r"has the classes muon, but .* has track, shower"):
        pyg_hep.evaluate(pyg_hep.open_dataset(data, classes=["muon"]), tmp_path / "p.h5")


@needs_onnx
@pytest.mark.slow
def test_three_views_in_other_units_export(tmp_path):
    import onnxruntime

    scales = Normalization(value_scale=90, pixel=(5.5, 1))
    model = Segmenter(SegmenterConfig(**SEGMENTERS["hpst"]), "uvy", NAMES, scales).eval()
    session = onnxruntime.InferenceSession(pyg_hep.export_onnx(tmp_path / "m.onnx", model))
    for event in pyg_hep.open_dataset(layouts.hit_table(random_hits(0, 3), ("u", "v", "y"))):
        inputs = {f"{v}_{k}": event[v][k].numpy() for v in "uvy" for k in ("pos", "x")}
        assert_close(
            session.run(None, inputs), [r.numpy() for r in model.segment(event)], atol=1e-3, rtol=0
        )


def test_positions_in_other_units_are_measured_and_not_mistaken_for_pixels(tmp_path):
    pixels = pyg_hep.open_dataset(pyg_hep.sample_path("nova")).columns(range(20))
    table = {"event": pixels.event, "view": pixels.hits["view"], "value": pixels.hits["x"]}
    table |= {"label": pixels.hits["y"], "prong": pixels.hits["prong"]}
    table |= {"plane": pixels.hits["pos"][:, 0], "cell": pixels.hits["pos"][:, 1]}
    in_cm = table | {"plane": 13.25 * table["plane"], "cell": 4 * table["cell"]}
    model = pyg_hep.train_model(config(tmp_path, "hpst"), in_cm, tmp_path / "cm")
    assert model.normalization.pixel == (13.25, 4)
    model = pyg_hep.train_model(config(tmp_path, "hpst"), table, tmp_path / "pixels")
    with pytest.raises(InputError, match=r"usually 13.2 and 4.* apart .* trained on 1 and 1"):
        pyg_hep.predict(in_cm, tmp_path / "p.h5", model)
    unlabelled = {name: rows for name, rows in in_cm.items() if name not in ("label", "prong")}
    assert pyg_hep.show(unlabelled).axes[0].get_title() == "Hits, XZ"


def test_a_model_that_sees_where_hits_lie_refuses_another_map(tmp_path):
    model = small_segmenter("gat")
    model.geometry = pyg_hep.geometry.PixelMap(planes=100, cells=80)
    with pytest.raises(InputError, match="has 9 planes by 8 cells, but the model has 100 planes"):
        pyg_hep.predict(np.ones((1, 2, 9, 8)), tmp_path / "p.h5", model)


def test_calo_challenge_voxels_by_hand(tmp_path):
    voxels = np.zeros((1, 61))
    voxels[0, [2, 3 + 5 * 7 + 1, 60]] = 500, 20, 3
    path = layouts.hdf5(
        tmp_path / "a.h5", {"showers": voxels, "incident_energies": np.array([[256]])}
    )
    xml = layouts.binning_xml(tmp_path / "photons.xml", RAGGED)
    shower = pyg_hep.open_dataset(path, binning=xml)[0]
    expected = [[20, 0, 0], [0, 3, 2], [-30 * 0.5**0.5, 30 * 0.5**0.5, 3]]
    np.testing.assert_allclose(shower["cell"].pos, expected, atol=1e-5)
    np.testing.assert_allclose(
        [*shower["cell"].x[:, 0], *shower.momentum], [0.5, 0.02, 0.003, 0.256]
    )
    with pytest.raises(InputError, match=r"61 voxels.*--binning FILE; beside it there is photons"):
        pyg_hep.open_dataset(path)
    with pytest.raises(InputError, match=r"has 61 voxels a shower, but .*xml has 53 voxels"):
        pyg_hep.open_dataset(path, binning=layouts.binning_xml(xml, RAGGED[:3]))


@pytest.mark.parametrize("name", ["showers", "fpcd", "fpcd-paper"])
def test_calo_challenge(tmp_path, name):
    truth = layouts.calo_challenge(RAGGED, 40)
    data, model, out = layouts.hdf5(tmp_path / "a.h5", truth), tmp_path / "run", tmp_path / "g.h5"
    xml = "--binning", layouts.binning_xml(tmp_path / "b.xml", RAGGED)
    run("train", config(tmp_path, name), "--data", data, *xml, "--out", model)
    run("generate", "--like", data, *xml, "--model", model, "--out", out, "--seed", 0)
    found = read(out)
    assert (set(found), found["showers"].shape) == (set(truth), (40, 61))
    np.testing.assert_allclose(found["incident_energies"], truth["incident_energies"], rtol=1e-6)
    figures = tmp_path / "scores" if name == "showers" else None
    scores = pyg_hep.evaluate(pyg_hep.open_dataset(data, binning=xml[1]), out, figures)
    totals = (np.sort(own["showers"].sum(axis=1)) / 1000 for own in (truth, found))
    emd = scores["generators"]["g"]["cell_emd"]["energy_gev"]
    assert emd == pytest.approx(np.abs(np.subtract(*totals)).mean(), rel=1e-3)
    if name == "showers":
        run("show", out, "--model", model, "--out", tmp_path / "shower.png")
        with pytest.raises(InputError, match=r"has 61 voxels in 3 layers.*has 55 x 55 x 55"):
            pyg_hep.generate(tmp_path / "h.h5", like=out)


def test_cell_lists_train_on_a_grid_along_any_axis(tmp_path):
    cells, particles = random_cells(0, 12)
    steps = layouts.step2point(cells, particles)
    for name in "steps/position", "primary/momentum":  # z becomes -y, and y becomes x
        steps[name] = steps[name][:, [1, 2, 0]] * np.float32([1, -1, -1])
    data, recipe = layouts.hdf5(tmp_path / "a.h5", steps), config(tmp_path, "showers")
    grid = {"shape": [55] * 3, "origin": [-2700, -5085.1, -2700], "pitch": [100, 23.4, 100]}
    grid["threshold"] = 3e-4
    for options, cause in (
        ({}, "no regular grid.*give --grid"),
        ({"grid": grid}, "degrees to z.*give --axis"),
        ({"grid": grid | {"shape": [9, 55, 55]}}, "outside the grid.*--crop"),
    ):
        with pytest.raises(InputError, match=rf"a\.h5: .*{cause}"):
            pyg_hep.train_model(recipe, pyg_hep.open_dataset(data, **options), tmp_path / "run")
    cropped = pyg_hep.open_dataset(data, grid=grid | {"shape": [9, 55, 55]}, crop=True)
    assert cropped.sizes.sum() == (cells["y"] < -1850).sum()
    run("train", recipe, "--data", data, "--grid", grid, "--axis=-y", "--out", tmp_path / "run")
    assert pyg_hep.load_model(tmp_path / "run").grid == pyg_hep.geometry.EPIC
    batch = pyg_hep.open_dataset(data, grid=grid, axis="-y").batch(range(12))
    np.testing.assert_allclose(np.c_[batch.momentum, batch.theta, batch.phi], particles, rtol=1e-4)
    for axis, found in zip("xyz", batch["cell"].pos.T, strict=True):
        assert float(found @ batch["cell"].x) == pytest.approx(
            cells[axis] @ cells["energy"], rel=1e-4
        )


def test_showers_with_no_particle_get_the_scores_that_need_none(tmp_path):
    cells, particles = random_cells(0, 8)
    generated = layouts.epic_generated(cells, particles)
    generated["cluster_features"] = generated["cluster_features"][:, 2:]
    truth = layouts.hdf5(tmp_path / "a.h5", layouts.epic_cells(cells, particles))
    scores = pyg_hep.evaluate(truth, layouts.hdf5(tmp_path / "g.h5", generated))["generators"]["g"]
    assert scores["cell_emd"] == pytest.approx(dict.fromkeys(scores["cell_emd"], 0), abs=1e-3)
    assert {row["mean"] for row in scores["response"]} == {None}
