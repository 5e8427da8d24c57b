"""The vertex, class and energy of events, from `predict` to `evaluate` and `show`."""

import h5py
import numpy as np
import pytest

import pyg_hep
from pyg_hep import InputError
from pyg_hep.cli import main
from tests.helpers import read, write

ARGON = pyg_hep.sample_path("argon")


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    path = tmp_path_factory.mktemp("argon") / "p.h5"
    assert main(["predict", str(ARGON), "--out", str(path)]) == 0
    return path


def test_predict_chooses_the_model_by_the_views_and_writes_a_record_an_event(predicted):
    events, model = pyg_hep.open_dataset(ARGON), pyg_hep.load_model("argon-hpst")
    with h5py.File(predicted) as file:
        records = file["events"][:]
        assert list(file.attrs["event_classes"]) == ["cc_nue", "cc_numu", "nc"]
        assert tuple(file.attrs["classes"]) == model.classes
    assert records["evt"].tolist() == [int(event.evt) for event in events]
    for name, rows in model.reconstruct(events[3]).events._asdict().items():
        np.testing.assert_allclose(records[name][3], rows[0], atol=0.02)
    with pytest.raises(InputError, match=r"has the views a, b, c, but nova-hpst has .*--model"):
        pyg_hep.predict(pyg_hep.open_dataset(ARGON, views=list("abc")), predicted.with_name("q.h5"))


def test_known_errors_give_their_scores(predicted, tmp_path):
    events = pyg_hep.open_dataset(ARGON)
    truth, count = events.columns(range(len(events))), len(events)
    records = read(predicted)["events"]
    late = np.arange(count) < count // 4  # these miss by 2 cm along the drift, and the rest by 0.5
    records["vertex"] = truth.events["vertex"]
    records["vertex"][..., 0] += np.where(late, 2, 0.5)[:, None] / 0.0549
    records["class_probability"] = np.eye(3)[(truth.events["event_class"] + late) % 3][:, ::-1]
    records["energy"] = 1.1 * truth.events["energy"]
    with h5py.File(predicted) as file:
        attributes = dict(file.attrs) | {"event_classes": ["nc", "cc_numu", "cc_nue"]}
    columns = {"class_probability": np.eye(8)[truth.hits["y"]], "prong": truth.hits["prong"]}
    path = write(tmp_path / "p.h5", columns | {"events": records}, **attributes)
    scores = pyg_hep.evaluate(events, path, tmp_path / "out")
    names = "vertex_median_cm", "vertex_within_1cm", "flavour_accuracy", "cc_energy_error_68"
    expected = 0.5, 1 - late.mean(), 1 - late.mean(), 0.1
    assert [scores[name] for name in names] == pytest.approx(expected, abs=1e-3)
    assert (scores["prong_direction_error_degrees"], scores["prong_charge_error"]) == (0, 0)
    prongs = np.unique(
        (truth.event << 32 | truth.hits["prong"])[truth.hits["prong"] >= 0], return_counts=True
    )
    by_size, by_energy = scores["by_prong_size"], scores["by_energy"]
    assert by_size["prongs"] == np.histogram(prongs[1] + 0.5, by_size["edges"])[0].tolist()
    energies = truth.events["energy"][prongs[0] >> 32]
    assert by_energy["prongs"] == np.histogram(energies, by_energy["edges"])[0].tolist()
    assert set(by_size["segmentation_accuracy"]) - {None} == {1}
    assert {"energy.png", "prong_size.png"} <= {p.name for p in (tmp_path / "out").iterdir()}


def test_the_jobs_of_an_array_score_as_one_file(predicted, tmp_path):
    for job in range(3):
        pyg_hep.predict(ARGON, tmp_path / f"p{job}.h5", job=(job, 3))
    whole, joined = (pyg_hep.evaluate(ARGON, path) for path in (predicted, tmp_path / "p?.h5"))
    for name in "vertex_median_cm", "flavour_accuracy", "cc_energy_error_68":
        assert joined[name] == pytest.approx(whole[name], abs=1e-3)


def test_show_marks_both_vertices_and_zooms_to_the_interaction():
    event = pyg_hep.load_model("argon-hpst").annotate(pyg_hep.open_dataset(ARGON)[0])
    zoomed, whole = (pyg_hep.show(ARGON, zoom=zoom) for zoom in (True, False))
    for ax, vertex in (zoomed.axes[1], event.vertex), (zoomed.axes[4], event.predicted_vertex):
        np.testing.assert_allclose(ax.lines[0].get_xydata(), vertex[:, 1], atol=0.01)
    (low, high), own = zoomed.axes[1].get_xlim(), event["v"].pos[event["v"].prong >= 0, 0]
    assert low < own.min() < own.max() < high
    assert high - low < 0.8 * np.ptp(whole.axes[1].get_xlim())
    assert ("lie outside" in zoomed.get_suptitle(), "outside" in whole.get_suptitle()) == (
        True,
        False,
    )
