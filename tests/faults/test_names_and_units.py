"""Classes that are named wrongly, and data in other units than a model's."""

import re
import shutil

import h5py
import numpy as np
import pytest
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.cli import main
from pyg_hep.train import RunConfig
from pyg_hep.train.config import load_config
from pyg_hep.train.new_segmenter import new_segmenter
from tests.helpers import ROOT, SEGMENTERS, read, sample_columns, write
from tests.io.toys import random_hits

NOVA, ARGON = pyg_hep.sample_path("nova"), pyg_hep.sample_path("argon")
TINY = RunConfig(segmenter=SEGMENTERS["hpst"], training={"steps": 1})


def table_of(path, events):
    data = pyg_hep.open_dataset(path)
    columns = data.columns(range(events))
    hits = columns.hits
    table = {"event": columns.event, "view": hits["view"], "value": hits["x"][:, 0]}
    table |= {"plane": hits["pos"][:, 0], "cell": hits["pos"][:, 1], "prong": hits["prong"]}
    return (
        table | {"label": np.array(data.classes)[hits["y"]]} | {n: hits[n] for n in data.features}
    )


@pytest.mark.parametrize(
    "classes",
    ["background muon electron proton photon pion kaon other", "muons electron", "1 track"],
)
def test_a_name_that_matches_nothing_never_shifts_labels(classes):
    with pytest.raises(InputError, match=r"classes: (kaon|muons|track) is none of .*NAME=LABEL"):
        pyg_hep.open_dataset(NOVA, classes=classes.split())


def test_a_misspelt_word_never_drops_a_table_s_labels():
    table = table_of(NOVA, 20)
    with pytest.raises(InputError, match="no label is electrn"):
        pyg_hep.open_dataset(table, classes=["muon", "electrn"])
    assert pyg_hep.open_dataset(table, classes=["muon"]).classes == ("muon",)


def test_evaluate_and_show_take_the_classes_that_training_had(tmp_path):
    data = write(tmp_path / "a.h5", sample_columns("nova", 10))
    classes = {"muon": ["muon", "pion"], "shower": ["electron", "photon"]}
    grouped = pyg_hep.open_dataset(data, classes=classes)
    pyg_hep.train_model(TINY, grouped, tmp_path / "run")
    found = pyg_hep.predict(data, tmp_path / "p.h5", tmp_path / "run")
    assert pyg_hep.evaluate(data, found) == pyg_hep.evaluate(grouped, found)
    assert main(["evaluate", str(data), str(found), "--threads", "1"]) == 0
    assert len(pyg_hep.show(data, model=tmp_path / "run").axes) == 8


@pytest.mark.parametrize(
    ("change", "message", "options"),
    [
        (
            {"value": 16},
            r"usual value is \d+, .* on [\d.]+; .*--scale value=0.06",
            {"scale": {"value": 1 / 16}},
        ),
        ({"value": 2}, r"--scale value=0\.[45]", {"scale": {"value": 0.5}}),
        (
            {"plane": 13.28, "cell": 3.97},
            r"usually 13\S* and \S+ apart .* on 1 and 1.*--pos-scale 0.075301 0.25189 for cm",
            {"pos_scale": (0.075301, 0.25189)},
        ),
        ({}, "--swap-axes", {"swap_axes": True}),
    ],
    ids=["times 16", "times 2", "whole cm", "swapped"],
)
def test_other_units_are_refused_with_the_option_that_converts(change, message, options, tmp_path):
    table = table_of(NOVA, 60)
    other = table | {name: (table[name] * factor).round() for name, factor in change.items()}
    if not change:
        other |= {"plane": table["cell"], "cell": table["plane"]}
    with pytest.raises(InputError, match=message):
        pyg_hep.predict(other, tmp_path / "p.h5")
    expected = read(pyg_hep.predict(table, tmp_path / "p.h5"))
    found = read(pyg_hep.predict(pyg_hep.open_dataset(other, **options), tmp_path / "q.h5"))
    assert_close(found["class_probability"], expected["class_probability"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"rms": 0.5}, "--scale rms=2"), ({"plane": 0.0549, "cell": 0.3}, "--pos-scale")],
)
def test_a_wire_chamber_s_other_units_are_refused(change, message, tmp_path):
    table = table_of(ARGON, 24)
    with pytest.raises(InputError, match=message):
        pyg_hep.predict(table | {n: table[n] * f for n, f in change.items()}, tmp_path / "p.h5")


@pytest.mark.parametrize("size", [1, 2, 5, 24])
@pytest.mark.parametrize("detector", ["nova", "argon"])
def test_small_honest_files_pass(detector, size):
    from pyg_hep.workflows.models import segmenter_for

    events, model = (
        pyg_hep.open_dataset(pyg_hep.sample_path(detector)),
        pyg_hep.load_model(f"{detector}-hpst"),
    )
    for first in range(0, min(len(events), 60 * size), size):
        assert segmenter_for(events[first : first + size], model)[0] is model


def test_evaluate_converts_the_truth_as_predict_did(tmp_path):
    columns = sample_columns("nova", 30)
    path = write(tmp_path / "a.h5", columns | {"cvnmap_value": 16.0 * columns["cvnmap_value"]})
    assert (
        main(["predict", str(path), "--scale", "value=0.0625", "--out", str(tmp_path / "p.h5")])
        == 0
    )
    assert pyg_hep.evaluate(path, tmp_path / "p.h5")["class_accuracy"] > 0.7


@pytest.mark.parametrize("factor", [1.9, 2.2])
def test_fine_tuning_takes_the_new_data_s_scale(factor, tmp_path):
    table = table_of(NOVA, 20)
    table["value"] = table["value"] * factor
    model = pyg_hep.train_model(TINY, table, tmp_path / "run", init="nova-hpst")
    assert model.normalization.value_scale == pytest.approx(table["value"].mean(), rel=1e-4)


def test_fine_tuning_keeps_the_pixel_and_the_detector_only_in_the_same_units(tmp_path):
    table, source = table_of(ARGON, 12), pyg_hep.load_model("argon-hpst")
    same = pyg_hep.train_model(TINY, table, tmp_path / "same", init="argon-hpst")
    assert (same.normalization.pixel, same.detector) == (
        source.normalization.pixel,
        source.detector,
    )
    table |= {"plane": table["plane"] * 0.0549, "cell": table["cell"] * 0.3}
    in_cm = pyg_hep.train_model(TINY, table, tmp_path / "cm", init="argon-hpst")
    assert in_cm.detector is None
    assert in_cm.normalization.pixel[1] == pytest.approx(0.3, rel=1e-3)


def test_scales_and_prongs_follow_a_transform(tmp_path):
    def rescale(event):
        for hits in event.node_stores:
            hits.pos, hits.x = 3 * hits.pos, hits.x / 8
        return event

    path = write(tmp_path / "a.h5", columns := sample_columns("nova", 10))
    events = pyg_hep.open_dataset(path, rescale)
    model = pyg_hep.train_model(TINY, events, tmp_path / "run")
    assert model.normalization.pixel == (3, 3)
    assert model.normalization.value_scale == pytest.approx(columns["cvnmap_value"].mean() / 8)
    found = read(pyg_hep.predict(events, tmp_path / "p.h5", model))
    own = found["prong"] >= 0
    assert found["prongs"]["value"].sum() == pytest.approx(columns["cvnmap_value"][own].sum() / 8)
    assert set(np.nan_to_num(found["prongs"]["start"]).ravel() % 3) == {0}


def two_chambers(path, **further):
    tables = layouts.numl(random_hits(0, 3))
    rows = len(tables["hit_table/hit_id"])
    tables["hit_table/tpc"] = np.arange(rows)[:, None] % 2
    for new, (old, factor) in further.items():
        tables[f"hit_table/{new}"] = tables[f"hit_table/{old}"] * factor
    return layouts.hdf5(path, tables)


def test_hits_of_different_chambers_never_land_on_each_other(tmp_path):
    with pytest.raises(InputError, match=r"event 0 has hits of more than one tpc.*global_wire"):
        pyg_hep.info(two_chambers(tmp_path / "a.h5"))
    columns = {
        f"global_{name}": (f"local_{name}", 1 + (name != "plane"))
        for name in ("plane", "wire", "time")
    }
    found = pyg_hep.open_dataset(two_chambers(tmp_path / "b.h5", **columns)).columns(range(6))
    hits = random_hits(0, 3)
    assert np.array_equal(found.hits["pos"], 2 * np.c_[hits["along"], hits["across"]])


def test_numl_of_2025_opens(tmp_path):
    columns = {
        "view": ("local_plane", 1),
        "proj": ("local_wire", 0.5),
        "drift": ("local_time", 0.25),
    }
    with h5py.File(path := two_chambers(tmp_path / "a.h5", **columns), "r+") as file:
        for name in [name for name in file["hit_table"] if re.match("local_", name)]:
            del file["hit_table"][name]
    found, hits = pyg_hep.open_dataset(path).columns(range(6)).hits, random_hits(0, 3)
    assert np.array_equal(found["pos"], np.c_[hits["along"] / 4, hits["across"] / 2])
    assert np.array_equal(found["view"], hits["view"])


def test_a_file_of_one_chamber_is_read_as_those_of_several_are(tmp_path):
    columns = {f"global_{n}": (f"local_{n}", 1 + (n != "plane")) for n in ("plane", "wire", "time")}
    both, one = (two_chambers(tmp_path / name, **columns) for name in ("a.h5", "b.h5"))
    with h5py.File(one, "r+") as file:
        file["hit_table/tpc"][...] = 1
    found = [pyg_hep.open_dataset(path).columns(range(6)).hits["pos"] for path in (both, one)]
    assert np.array_equal(*found)


def test_files_with_and_without_rms_open_together(tmp_path):
    wide = two_chambers(tmp_path / "a.h5", rms=("integral", 1))
    plain = two_chambers(tmp_path / "b.h5")
    for path in wide, plain:
        with h5py.File(path, "r+") as file:
            del file["hit_table/tpc"]
    assert pyg_hep.open_dataset(wide).features == ("rms",)
    assert pyg_hep.open_dataset(wide, features=[]).features == ()
    assert len(pyg_hep.open_dataset([wide, plain]).columns(range(12)).sizes) == 12


def test_a_vertex_that_a_transform_leaves_behind_is_neither_learned_nor_given():
    def stretch(event):
        for store in event.node_stores:
            store.pos = store.pos * 2
        return event

    dataset = pyg_hep.open_dataset(pyg_hep.sample_path("argon"), stretch)
    model = new_segmenter(load_config("hpst").segmenter, dataset).eval()
    found = model.reconstruct(dataset.batch([0])).events
    assert found.vertex.isnan().all()
    assert found.energy.isfinite().all()
    for event in dataset[0], dataset[1:][0], next(iter(DataLoader(dataset, 2))):
        assert event.vertex.isnan().all()


def test_evaluate_follows_the_transform_that_predict_had(tmp_path):
    def shift(event):
        for store in event.node_stores:
            store.pos = store.pos + 320
        event.vertex = event.vertex + 320
        return event

    plain, moved = pyg_hep.open_dataset(ARGON)[:8], pyg_hep.open_dataset(ARGON, shift)[:8]
    found = pyg_hep.predict(moved, tmp_path / "p.h5")
    scores, without = (pyg_hep.evaluate(truth, found) for truth in (moved, plain))
    assert scores["vertex_median_cm"] < 1
    assert without["vertex_median_cm"] is None
    assert without["segmentation_accuracy"] == scores["segmentation_accuracy"]


def test_evaluate_takes_the_units_that_the_user_leaves_out_from_the_predictions(tmp_path):
    columns = sample_columns("nova", 30)
    path = write(tmp_path / "a.h5", columns)
    units = {"scale": {"value": 1}, "swap_axes": True}
    found = pyg_hep.predict(pyg_hep.open_dataset(path, **units), tmp_path / "p.h5")
    partly = pyg_hep.open_dataset(path, scale={"value": 1})
    assert pyg_hep.evaluate(partly, found) == pyg_hep.evaluate(path, found)


def test_evaluate_regroups_labels_that_keep_their_names(tmp_path):
    classes = {name: [name] for name in pyg_hep.open_dataset(ARGON).classes}
    classes |= {"muon": ["pion"], "pion": ["muon"]}
    regrouped = pyg_hep.open_dataset(ARGON, classes=classes)
    found = pyg_hep.predict(
        ARGON, tmp_path / "p.h5", pyg_hep.train_model(TINY, regrouped, tmp_path / "run")
    )
    assert pyg_hep.evaluate(ARGON, found) == pyg_hep.evaluate(regrouped, found)


def test_directions_are_not_scored_without_a_true_vertex(tmp_path):
    found = pyg_hep.predict(ARGON, tmp_path / "p.h5")
    with h5py.File(path := shutil.copy(ARGON, tmp_path / "a.h5"), "r+") as file:
        del file["event_table/nu_vtx_wire_time"]
    assert pyg_hep.evaluate(ARGON, found)["prong_direction_error_degrees"] < 20
    assert "prong_direction_error_degrees" not in pyg_hep.evaluate(path, found)


@pytest.mark.parametrize(
    ("change", "option"),
    [({"value": 2}, "--scale value=0.[45]"), ({"plane": 13, "cell": 4}, "--pos-scale")],
)
def test_a_model_of_an_earlier_release_refuses_other_units_too(change, option, tmp_path):
    model = ROOT / "tests/released/version_3/trained/hpst.safetensors"
    table = table_of(NOVA, 200)
    assert pyg_hep.predict(table, tmp_path / "p.h5", model).exists()
    with pytest.raises(InputError, match=option):
        pyg_hep.predict(
            table | {n: table[n] * f for n, f in change.items()}, tmp_path / "q.h5", model
        )


def test_a_transform_that_swaps_the_axes_leaves_the_vertex_behind_too():
    def swap(event):
        for store in event.node_stores:
            store.pos = store.pos.flip(1)
        return event

    def thin(event):
        return event.subgraph({"u": event["u"].hit_id[::2], "v": event["v"].hit_id[:0]})

    assert pyg_hep.open_dataset(ARGON, swap)[0].vertex.isnan().all()
    assert pyg_hep.open_dataset(ARGON, thin)[0].vertex.isfinite().all()
