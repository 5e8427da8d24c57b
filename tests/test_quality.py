"""The bundled models keep the figures that the manual gives."""

import json

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

import pyg_hep
from pyg_hep.cli import main
from tests.helpers import SHARED, needs_shared, python, read, yardstick

ADVERTISED = {
    "nova_validation": {"ovr_auc": 0.9753, "segmentation_accuracy": 0.856},
    "nova_busy_validation": {"ovr_auc": 0.9865, "segmentation_accuracy": 0.8851},
    "argon_validation": {
        "filter_accuracy": 0.9893,
        "semantic_accuracy": 0.9702,
        "segmentation_accuracy": 0.9467,
        "vertex_within_1cm": 0.866,
        "flavour_accuracy": 0.941,
    },
}


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", ADVERTISED)
def test_the_yardstick_gives_the_advertised_figures_and_evaluate_agrees(name, tmp_path):
    events = SHARED / f"data/{name}.h5"
    ours = pyg_hep.evaluate(events, pyg_hep.predict(events, tmp_path / "p.h5"))
    theirs = yardstick("argon" if "argon" in name else "segmentation", events, tmp_path / "p.h5")
    assert {key: theirs[key] for key in ADVERTISED[name]} == pytest.approx(
        ADVERTISED[name], abs=1e-3
    )
    # The wire-chamber yardstick groups the classes, and counts diffuse hits as signal.
    differ = {"ovr_auc", "noise_rejection"} if "argon" in name else set()
    shared = sorted((ours.keys() & theirs.keys()) - differ)
    assert len(shared) >= 4
    assert [ours[key] for key in shared] == pytest.approx([theirs[key] for key in shared], abs=2e-4)


@needs_shared
@pytest.mark.slow
def test_tungsten_showers_keep_their_advertised_scores(tmp_path):
    showers = SHARED / "data/tungsten_validation.h5"
    drawn = pyg_hep.generate(tmp_path / "drawn.h5", like=showers, seed=0)
    scores = json.loads(python(SHARED / "score_voxels.py", showers, drawn, check=True).stdout)
    assert scores["classifier_auc"] == pytest.approx(0.539, abs=0.015)  # seeds differ by 0.006
    assert scores["resolution_ratio"] == pytest.approx(1, abs=0.02)


@needs_shared
def test_microboone_s_event_with_no_option(tmp_path):
    path, out = SHARED / "data/public/numl/microboone_1_event.h5", tmp_path / "p.h5"
    assert main(["predict", str(path), "--out", str(out)]) == 0
    found, model = read(out), pyg_hep.load_model("argon-hpst")
    miss = found["events"]["vertex"] - [[1015.4, wire] for wire in (1147, 560, 1036)]
    assert np.linalg.norm(model.detector.displacement(miss)) < 1
    true = pyg_hep.open_dataset(path).columns([0]).hits["prong"]
    for long in np.argsort(-np.bincount(true[true >= 0]))[:2]:
        number = np.bincount(found["prong"][true == long] + 1).argmax() - 1
        (row,) = found["prongs"][found["prongs"]["prong"] == number]
        assert model.classes[row["class_probability"].argmax()] == "hadron"


def beside(event, other, keep, along, gap):
    """The event, followed in each view by some hits of another that lie clear of its own."""
    both = event.clone()
    for view, hits in both.node_items():
        added = {name: rows[keep(other[view])] for name, rows in other[view].items()}
        if len(added["pos"]) and len(hits.pos):
            across = hits.pos[:, 1].max() + gap - added["pos"][:, 1].min()
            added["pos"] = added["pos"] + torch.stack([torch.tensor(along), across])
        hits.update({name: torch.cat([hits[name], rows]) for name, rows in added.items()})
    return both


@pytest.mark.parametrize(
    ("detector", "keep", "gap"),
    [("nova", lambda hits: hits.y >= 0, 15), ("argon", lambda hits: hits.y == 0, 50)],
    ids=["another interaction", "more cosmic rays"],
)
def test_unrelated_activity_leaves_a_neutrino_s_classes_as_they_were(detector, keep, gap):
    model = pyg_hep.load_model(f"{detector}-hpst")
    events = list(pyg_hep.open_dataset(pyg_hep.sample_path(detector))[:100])
    shifts = np.random.default_rng(0).integers(-40, 40, len(events)).astype(float).tolist()
    crowded = [beside(e, events[n - 1], keep, shifts[n], gap) for n, e in enumerate(events)]
    alone, together = (model.annotate(Batch.from_data_list(own)) for own in (events, crowded))
    same = []
    for before, after in zip(alone.to_data_list(), together.to_data_list(), strict=True):
        for view, hits in before.node_items():
            now = after[view].class_probability[: len(hits.y)].argmax(dim=1)
            same.append((now == hits.class_probability.argmax(dim=1))[hits.y > 0])
    assert torch.cat(same).float().mean() >= 0.95
