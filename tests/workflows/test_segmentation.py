import json

import h5py
import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex
from sklearn.metrics import roc_auc_score

import pyg_hep
from pyg_hep import InputError
from pyg_hep.io import event_files
from pyg_hep.plot.style import class_color
from tests.helpers import read, sample_columns, write

CLASS_OF_CODE = np.array([0, 2, 1, 3, -1, 5, -1, 4, 3, 2, 1, -1])


@pytest.fixture
def truth(tmp_path):
    return write(tmp_path / "truth.h5", sample_columns("nova", 12))


def test_the_bundled_model_on_the_bundled_events(tmp_path):
    events = pyg_hep.sample_path("nova")
    scores = pyg_hep.evaluate(events, pyg_hep.predict(events, tmp_path / "p.h5"), tmp_path / "out")
    label = CLASS_OF_CODE[sample_columns("nova")["cvnmap_label"]]
    probability = read(tmp_path / "p.h5")["class_probability"]
    expected = roc_auc_score(label, probability, multi_class="ovr", average="weighted")
    assert scores["ovr_auc"] == pytest.approx(expected, abs=1e-5)
    assert scores["ovr_auc"] > 0.955
    assert scores["segmentation_accuracy"] > 0.8
    assert scores["calibration_error"] < 0.02
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == scores
    assert {p.name for p in (tmp_path / "out").glob("*.png")} == {
        "calibration.png",
        "confusion.png",
        "efficiency_purity.png",
        "prong_size.png",
    }


def test_batches_side_by_side_give_the_file_of_one_thread(truth, tmp_path, monkeypatch):
    monkeypatch.setattr(event_files, "_BLOCK_HITS", 600)
    expected = read(pyg_hep.predict(truth, tmp_path / "one.h5", batch_size=2, device="cpu"))
    torch.set_num_threads(3)
    found = read(pyg_hep.predict(truth, tmp_path / "three.h5", batch_size=2, device="cpu"))
    assert torch.get_num_threads() == 3
    assert {n: rows.tobytes() for n, rows in found.items()} == {
        n: rows.tobytes() for n, rows in expected.items()
    }


@pytest.mark.parametrize("batch_size", [1, 5])
def test_rows_follow_the_input_whatever_its_order_and_without_truth(truth, tmp_path, batch_size):
    columns = read(truth)
    index = columns["cvnmap_index"].astype(np.int64)
    order = np.lexsort((np.random.default_rng(0).random(len(index)), -index[:, 0]))
    index[:, 0] += 2**53
    other = {"cvnmap_index": index[order], "cvnmap_value": columns["cvnmap_value"][order]}
    other = write(tmp_path / "other.h5", other)
    expected = read(pyg_hep.predict(truth, tmp_path / "a.h5"))
    found = read(pyg_hep.predict(other, tmp_path / "b.h5", batch_size=batch_size))
    assert np.array_equal(found["event_id"], index[order, 0])
    assert np.array_equal(found["prong"], expected["prong"][order])
    np.testing.assert_allclose(
        found["class_probability"], expected["class_probability"][order], atol=2e-5
    )


def test_a_file_with_no_events(tmp_path):
    empty = write(tmp_path / "empty.h5", sample_columns("nova", 0))
    assert read(pyg_hep.predict(empty, tmp_path / "p.h5"))["class_probability"].shape == (0, 6)
    assert pyg_hep.evaluate(empty, tmp_path / "p.h5", tmp_path / "out")["ovr_auc"] is None
    assert pyg_hep.info(empty)["hits"] == 0


def test_truth_as_a_prediction_scores_1_with_its_classes_in_any_order(truth, tmp_path):
    columns, names = read(truth), ["pion", "photon", "proton", "electron", "muon", "background"]
    probability = np.eye(6)[5 - CLASS_OF_CODE[columns["cvnmap_label"]]]
    perfect = {"class_probability": probability, "prong": columns["cvnmap_object"].astype(int) - 1}
    scores = pyg_hep.evaluate(truth, write(tmp_path / "p.h5", perfect, classes=names))
    for name in "ovr_auc", "class_accuracy", "segmentation_accuracy", "noise_rejection":
        assert scores[name] == 1


def test_predictions_for_other_data_are_refused(truth, tmp_path):
    predictions = pyg_hep.predict(truth, tmp_path / "p.h5")
    with pytest.raises(InputError, match=r"p\.h5: has .* rows, but .*nova\.h5 has"):
        pyg_hep.evaluate(pyg_hep.sample_path("nova"), predictions)
    with h5py.File(predictions, "r+") as file:
        file["event_id"][-1] += 1
    with pytest.raises(InputError, match="rows for event 11 belong to another event"):
        pyg_hep.evaluate(truth, predictions)


def test_a_transform_that_drops_hits_is_refused(truth, tmp_path):
    events = pyg_hep.open_dataset(
        truth, lambda event: event.subgraph({"xz": event["xz"].x[:, 0] > 9})
    )
    with pytest.raises(InputError, match="adds or drops hits"):
        pyg_hep.predict(events, tmp_path / "p.h5")


def test_the_display_has_truth_above_predictions_and_draws_every_hit(truth, tmp_path):
    path = truth.rename(tmp_path / "$x_{$.h5")
    figure, event = pyg_hep.show(path, 3, tmp_path / "e.png"), pyg_hep.open_dataset(path)[3]
    titles = [
        f"{row} {kind}, {view}"
        for kind in ("class", "prongs")
        for row in ("True", "Predicted")
        for view in ("XZ", "YZ")
    ]
    assert [ax.get_title() for ax in figure.axes] == titles
    cells = figure.axes[1].collections[0]
    np.testing.assert_allclose([p.vertices[:4].mean(0) for p in cells.get_paths()], event["yz"].pos)
    assert [to_hex(c) for c in cells.get_facecolor()] == [class_color(y) for y in event["yz"].y]


@pytest.mark.parametrize(("model", "panels"), [("nova-hpst", 4), (None, 3)])
def test_the_display_of_one_hit_with_no_truth(tmp_path, model, panels):
    path = write(tmp_path / "a.h5", {"cvnmap_index": [[0, 5]], "cvnmap_value": [3]})
    assert len(pyg_hep.show(path, out=tmp_path / "e.svg", model=model).axes) == panels


def test_info_counts_what_the_file_holds(truth):
    columns, found = read(truth), pyg_hep.info(truth)
    (event, pixel), prong = columns["cvnmap_index"].T, columns["cvnmap_object"]
    assert found["hits_by_view"] == {"xz": (pixel < 8000).sum(), "yz": (pixel >= 8000).sum()}
    assert found["hits_by_class"]["electron"] == (columns["cvnmap_label"] == 1).sum()
    assert found["prongs_an_event"]["max"] == max(
        len(set(prong[event == e]) - {0}) for e in range(12)
    )


def test_the_largest_float32_values_give_probabilities_and_the_home_folder_works(
    truth, monkeypatch
):
    monkeypatch.setenv("HOME", str(truth.parent))
    columns = read(truth)
    write(truth, columns | {"cvnmap_value": np.full(len(columns["cvnmap_value"]), 3e38)})
    pyg_hep.predict(pyg_hep.open_dataset("~/truth.h5", scale={"value": 1}), "~/p.h5")
    np.testing.assert_allclose(
        read(truth.parent / "p.h5")["class_probability"].sum(axis=1), 1, atol=1e-5
    )
