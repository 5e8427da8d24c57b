import json

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep.cli import main
from tests.helpers import ROOT, SHARED, needs_onnx, separate_tracks, snippets

pytestmark = [needs_onnx, pytest.mark.slow]


def session_of(path, threads=1):
    import onnx
    import onnxruntime

    graph = onnx.load(path)
    assert [opset.domain for opset in graph.opset_import] == [""]
    assert not graph.functions
    assert graph.ir_version == 9
    assert bytes(ROOT) not in path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


def scattered(*sizes):
    side, event = 10 + sum(sizes) // 25, HeteroData()
    for view, size in zip(("xz", "yz"), sizes, strict=True):
        pixel = torch.randperm(side**2)[:size]
        event[view].pos = torch.stack([pixel // side, pixel % side], dim=1).float()
        event[view].x = torch.randint(1, 200, (size, 1)).float()
    return event


def feeds(event, features=()):
    inputs = {}
    for view, hits in event.node_items():
        inputs[f"{view}_pos"] = hits.pos.numpy()
        inputs[f"{view}_x"] = torch.column_stack([hits[name] for name in ("x", *features)]).numpy()
    return inputs


@torch.no_grad()
def within_rounding(model, event):
    """Torch's own prongs, when its features move by about their float32 rounding error."""
    outputs = model.hit_outputs(*model.inputs(event))
    for _ in range(32):
        moved = outputs.prong_features + 1e-5 * torch.randn_like(outputs.prong_features)
        yield model.decide(outputs._replace(prong_features=moved)).prong.tolist()


def assert_same_segmentation(session, model, events):
    """One event in a thousand may hold a tie, which rounding decides in torch too."""
    ties = 0
    for event in events:
        probability, prong = session.run(None, feeds(event, model.features))[:2]
        expected = model.segment(event)
        np.testing.assert_allclose(probability, expected.class_probability, atol=1e-3, rtol=0)
        assert prong.dtype == np.int64
        if prong.tolist() != expected.prong.tolist():
            ties += 1
            assert prong.tolist() in within_rounding(model, event)
    assert ties <= len(events) // 1000


def test_the_bundled_segmenter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--out", "nova.onnx"]) == 0
    model, validation = pyg_hep.load_model("nova-hpst"), SHARED / "data/nova_validation.h5"
    events = pyg_hep.open_dataset(
        validation if validation.exists() else pyg_hep.sample_path("nova")
    )
    assert_same_segmentation(session := session_of(tmp_path / "nova.onnx"), model, events[:1000])
    odd = [scattered(*sizes) for sizes in [(0, 0), (1, 0), (0, 1), (2, 3), (0, 300), (2500, 2500)]]
    odd.append(separate_tracks(40))
    for threads in 1, 4:
        assert_same_segmentation(session_of(tmp_path / "nova.onnx", threads), model, odd)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(model.classes)
    odd[3]["xz"].x[0] = torch.nan
    in_cm = scattered(9, 9)
    in_cm["yz"].pos *= 3.97
    for bad in odd[3], scattered(20_001, 0), in_cm:
        with pytest.raises(Exception, match="finite numbers, and at most 20000 hits"):
            session.run(None, feeds(bad))
    exec(snippets(ROOT / "docs/export.md", "py")[0], {})


def test_the_bundled_wire_chamber_segmenter_with_whole_events(tmp_path):
    out = tmp_path / "argon.onnx"
    assert main(["export", "--model", "argon-hpst", "--whole-events", "--out", str(out)]) == 0
    model, session = pyg_hep.load_model("argon-hpst"), session_of(out)
    events = list(pyg_hep.open_dataset(pyg_hep.sample_path("argon")))
    none, one = torch.arange(0), torch.arange(1)
    events += [events[0].subgraph({"u": u, "v": none, "y": none}) for u in (none, one)]
    assert_same_segmentation(session, model, events)
    assert json.loads(session.get_modelmeta().custom_metadata_map["features"]) == ["rms"]
    for event in events:
        found = session.run(None, feeds(event, model.features))[2:]
        for ours, theirs in zip(found, model.reconstruct(event).events, strict=True):
            np.testing.assert_allclose(ours, theirs[0], atol=0.02)


@pytest.mark.parametrize(
    "name",
    [
        "benchmarks/models/gat",
        "benchmarks/models/hpst-paper",
        "tests/released/version_3/trained/hpst",
    ],
)
def test_the_other_trained_segmenters(name, tmp_path):
    model = pyg_hep.load_model(ROOT / f"{name}.safetensors")
    session = session_of(pyg_hep.export_onnx(tmp_path / "m.onnx", model))
    events = [scattered(*sizes) for sizes in [(0, 0), (1, 0), (130, 140)]]
    assert_same_segmentation(session, model, [*events, separate_tracks(20)])
