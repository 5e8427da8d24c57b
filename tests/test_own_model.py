"""A user's own backbone, head and loss, through every call that takes a model."""

import runpy
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv

import pyg_hep
from pyg_hep import InputError, losses
from pyg_hep.cli import main
from pyg_hep.models import Backbone, Head, Segmenter, SegmenterConfig
from pyg_hep.train import RunConfig, last_metrics
from tests.helpers import ROOT, needs_onnx, python, read, small_segmenter
from tests.train.runs import signal_at

EXAMPLE = ROOT / "examples/own_model.py"
ARGON, NOVA = pyg_hep.sample_path("argon"), pyg_hep.sample_path("nova")
OWN = runpy.run_path(str(EXAMPLE))


@pyg_hep.register_head
class Width(Head):
    name, per, truth = "width", "hit", "rms"

    def __init__(self, config, width):
        super().__init__(config, width)
        self.output = torch.nn.Linear(width, 1)

    def forward(self, outputs):
        return self.output(outputs.features).squeeze(1)

    def loss(self, output, truth):
        return (output - truth).square().mean()


def config(heads=("flavour", "width"), **training):
    design = {"neighbours": {"width": 8}, "heads": {name: {} for name in heads}}
    usual = {"steps": 4, "losses": {"charge_weighted": {}}, "vary_readout": 0.5, "pile_up": 0.3}
    return RunConfig(segmenter=design | {"prongs": "embedding"}, training=usual | training)


@pytest.fixture(scope="module")
def events():
    return pyg_hep.open_dataset(ARGON)[:6]


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    pyg_hep.train_model(config(), events, folder := tmp_path_factory.mktemp("own") / "run")
    return folder


def test_it_saves_loads_predicts_and_is_scored(run, events, tmp_path):
    model = pyg_hep.load_model(run)
    assert (type(model.backbone).__name__, model.features) == ("Neighbours", ())
    assert {"head_flavour_accuracy", "head_width_rms_error"} <= last_metrics(run).keys()
    for job in range(2):
        pyg_hep.predict(events, tmp_path / f"p{job}.h5", run, job=(job, 2))
    parts = [read(tmp_path / f"p{job}.h5") for job in range(2)]
    flavour, width = (np.concatenate([p[f"head_{n}"] for p in parts]) for n in ("flavour", "width"))
    first = model.annotate(events[0])
    assert_close(flavour[:1], first.head_flavour.numpy(), atol=1e-3, rtol=0)
    assert_close(width[first["v"].hit_id], first["v"].head_width.numpy(), atol=1e-3, rtol=0)

    truth, scores = events.columns(range(6)), pyg_hep.evaluate(events, tmp_path / "p?.h5")
    right = flavour.argmax(axis=1) == truth.events["event_class"]
    assert scores["head_flavour_accuracy"] == pytest.approx(right.mean())
    error = np.sqrt(np.mean((width - truth.hits["rms"]) ** 2))
    assert scores["head_width_rms_error"] == pytest.approx(error, rel=1e-5)


def test_it_resumes_to_the_same_weights(run, events, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        signal_at(patch, 2)
        pyg_hep.train_model(config(), events, tmp_path)
    for other in config(["width"]), config(losses={}), config(class_weights={"muon": 2}):
        with pytest.raises(InputError, match=r"its run has \S+(heads|losses|class_weights) ="):
            pyg_hep.train_model(other, events, tmp_path, resume=True)
    model = pyg_hep.train_model(tmp_path / "config.yaml", events, tmp_path, resume=True)
    assert_close(model.state_dict(), pyg_hep.load_model(run).state_dict(), atol=0, rtol=0)


def test_the_loss_and_the_heads_are_trained(run, events, tmp_path):
    without = pyg_hep.train_model(config(losses={}), events, tmp_path / "a")
    frozen = pyg_hep.train_model(config(frozen=["heads"]), events, tmp_path / "b")
    model = pyg_hep.load_model(run)
    assert not model.head.output.weight.equal(without.head.output.weight)
    for name in "flavour", "width":
        assert not model.heads[name].output.weight.equal(frozen.heads[name].output.weight)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("optuna"), reason="needs the sweep extra")
def test_other_processes_know_the_user_s_parts(events, tmp_path):
    plan = {"space": {"segmenter.neighbours.width": [4, 12]}, "share": 1}
    searched = RunConfig(**dict(config(steps=1)) | {"sweep": plan})
    best = pyg_hep.sweep(searched, events, tmp_path / "search", trials=2, workers=2)
    model = pyg_hep.train_model(best, events, tmp_path / "run", steps=4, processes=2)
    assert model.backbone.out_channels in (4, 12)


@pytest.mark.slow
@needs_onnx
def test_it_exports_with_its_heads(run, events, tmp_path):
    import onnxruntime

    session = onnxruntime.InferenceSession(pyg_hep.export_onnx(tmp_path / "m.onnx", run))
    event, model = events[0], pyg_hep.load_model(run)
    inputs = {f"{v}_{n}": event[v][n].numpy() for v in model.views for n in ("pos", "x")}
    flavour, width = session.run(["head_flavour", "head_width"], inputs)
    expected = model.reconstruct(event).heads
    assert_close(flavour, expected["flavour"][0].numpy(), atol=1e-3, rtol=0)
    assert_close(width, expected["width"].numpy(), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_the_example_runs_and_the_command_needs_its_file(tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 80
    assert "head_flavour_accuracy" in python(EXAMPLE, cwd=tmp_path, check=True).stdout
    command = "-m", "pyg_hep", "predict", ARGON, "--model", "own_output/run", "--out", "p.h5"
    (line,) = python(*command, cwd=tmp_path).stderr.splitlines()
    assert "model.safetensors" in line
    assert "--plugin" in line
    python(*command, "--plugin", EXAMPLE, cwd=tmp_path, check=True)
    assert read(tmp_path / "p.h5")["head_flavour"].shape == (24, 3)


@pytest.mark.parametrize(("name", "cause"), [("json.py", "rename"), ("none.txt", "no such Python")])
def test_a_plugin_that_cannot_be_imported_is_refused(name, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / name).touch()
    assert main(["info", str(NOVA), "--plugin", str(tmp_path / name)]) == 1
    assert cause in capsys.readouterr().err


def test_a_head_joins_bundled_weights(events, tmp_path):
    added = RunConfig(
        segmenter={"hybrid": {}, "heads": {"flavour": {}}}, training={"frozen": ["backbone"]}
    )
    model = pyg_hep.train_model(added, events[:3], tmp_path, steps=1, init="argon-hpst")
    assert_close(
        model.backbone.state_dict(), pyg_hep.load_model("argon-hpst").backbone.state_dict()
    )
    assert model.reconstruct(events[0]).heads["flavour"].shape == (1, 3)


def test_a_model_object_is_trained_from_its_weights_and_its_frozen_ones_stay(tmp_path):
    given = small_segmenter("hpst")
    given.backbone.embed.requires_grad_(False)
    model = pyg_hep.train_model(given, pyg_hep.open_dataset(NOVA)[:20], tmp_path, steps=3)
    assert_close(
        model.backbone.embed.state_dict(), given.backbone.embed.state_dict(), atol=0, rtol=0
    )
    assert 0 < (model.head.output.weight - given.head.output.weight).abs().max() < 0.02
    assert model.normalization.value_scale > 5
    assert_close(pyg_hep.load_model(tmp_path).state_dict(), model.state_dict())


def test_class_weights_scale_each_hit_s_loss_and_shift_the_classes(tmp_path):
    logits, label, weights = torch.randn(9, 3), torch.arange(9) % 4 - 1, torch.tensor([1, 0, 2.5])
    terms = [
        -weights[y] * row.log_softmax(0)[y] for row, y in zip(logits, label, strict=True) if y >= 0
    ]
    assert_close(losses.class_loss(logits, label, weights), sum(terms))

    events, model = pyg_hep.open_dataset(NOVA)[:20], small_segmenter("gat")
    shares = []
    for weight in 0, 100:
        options = {"steps": 10, "class_weights": {"Proton": weight}}
        trained = pyg_hep.train_model(model, events, tmp_path / str(weight), **options)
        shares.append(trained.segment(events[0]).class_probability[:, 3].mean())
    assert shares[0] < shares[1]
    with pytest.raises(InputError, match="class_weights: kaon is none of background"):
        pyg_hep.train_model(model, events, tmp_path / "c", class_weights={"kaon": 2})


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path):
    class Mine(Segmenter):
        pass

    changed = small_segmenter("gat")
    changed.flavour = torch.nn.Linear(8, 3)
    for model in Mine(SegmenterConfig(gat={})), changed:
        with pytest.raises(InputError, match="register_head"):
            pyg_hep.save_model(model, tmp_path / "m.safetensors")
        with pytest.raises(InputError, match="register_head"):
            pyg_hep.train_model(model, NOVA, tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="hybrid is MultiScaleUNet already"):
        pyg_hep.register_backbone(type("Mine", (Backbone,), {"name": "hybrid"}))
    with pytest.raises(TypeError, match="subclass of Head"):
        pyg_hep.register_head(OWN["Neighbours"])
    with pytest.raises(InputError, match=r"heads\.flavour\.size: there is no such setting"):
        SegmenterConfig.read({"gat": {}, "heads": {"flavour": {"size": 1}}}, "")
    with pytest.raises(InputError, match="learns each hit's rms, but the data has none"):
        pyg_hep.train_model(config(["width"]), NOVA, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pyg_hep.register_backbone
class Unusual(Backbone):
    """Has a lazy layer, a layer that is used twice, and a random buffer."""

    name = "unusual"

    def __init__(self, config, views, scales):
        super().__init__(config, views, scales)
        self.out_channels = 8
        self.conv = SAGEConv(-1, 8)
        self.twice = torch.nn.Sequential(*[torch.nn.Linear(8, 8)] * 2)
        self.register_buffer("gain", torch.randn(8))

    def forward(self, inputs, hits):
        x = self.scales.standardized(inputs, hits.pos)
        return self.twice(self.conv(x, hits.nearest_in_view(4))) * self.gain


def test_an_unusual_model_object_trains_resumes_and_keeps_its_buffers(events, tmp_path):
    given = Segmenter(SegmenterConfig(unusual={}, heads={"width": {}}, prongs="embedding"))
    given.backbone.gain += 5
    given.backbone.conv.lin_l.bias.data.fill_(torch.nan)  # PyG leaves it as the memory was
    trained = pyg_hep.train_model(given, events, tmp_path / "run", steps=2)
    again = pyg_hep.train_model(given, events, tmp_path / "run", steps=2, resume=True)
    assert_close(again.state_dict(), trained.state_dict())
    assert again.backbone.gain.equal(given.backbone.gain)
    with pytest.raises(InputError, match="was a model in memory; give --init"):
        pyg_hep.train_model(tmp_path / "run/config.yaml", events, tmp_path / "other")


def test_a_trained_object_needs_no_event_truth(tmp_path):
    events = pyg_hep.open_dataset(NOVA)[:4]
    assert pyg_hep.train_model(pyg_hep.load_model(), events, tmp_path, steps=1).event_head is None


def test_a_head_skips_the_rows_whose_truth_is_unknown(tmp_path):
    def forget(event):
        event["u"].rms = event["u"].rms * torch.nan
        return event

    events = pyg_hep.open_dataset(ARGON, forget)[:4]
    pyg_hep.train_model(config(["width"], steps=2), events, tmp_path)
    assert 0 < last_metrics(tmp_path)["head_width_rms_error"] < 10
