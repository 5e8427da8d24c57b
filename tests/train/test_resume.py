import json
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError
from pyg_hep.train import RunConfig, load_config, run, schedule
from pyg_hep.train.checkpoint import Checkpoint
from pyg_hep.train.segmentation import SegmentationTask
from tests.helpers import GENERATORS, ROOT, sample_columns, write
from tests.train.runs import config_and_data, history, signal_at


def without_minutes(folder):
    return [row | {"minutes": None} for row in history(folder)]


@pytest.mark.parametrize("name", ["hpst", "gat", *GENERATORS])
def test_a_run_that_is_stopped_and_resumed_ends_as_one_that_was_not(name, tmp_path, monkeypatch):
    config, data = config_and_data(name, tmp_path, steps=10, max_shift=3, pile_up=0.3)
    if name == "gat":
        data = pyg_hep.open_dataset(data, transform=pyg_hep.transforms.RandomMirrorShift(39.5, 4))
    expected = pyg_hep.train_model(config, data, tmp_path / "whole")
    handler = signal.getsignal(signal.SIGTERM)
    rates = signal_at(monkeypatch, 2, 6, 7)
    for _ in range(3):
        with pytest.raises(SystemExit, match="143"):
            pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
    for _ in range(2):  # the second finds it finished
        found = pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
        assert_close(found.state_dict(), expected.state_dict(), atol=0, rtol=0)
    assert (len(rates), signal.getsignal(signal.SIGTERM)) == (10, handler)
    assert without_minutes(tmp_path / "run") == without_minutes(tmp_path / "whole")


@pytest.mark.parametrize("own_config", [False, True], ids=["bundled config", "its own config"])
@pytest.mark.parametrize(
    ("name", "narrow"),
    [
        ("gat", {"gat": {"width": 4, "layers": 1}}),
        ("hpst-paper", {"unet": {"width": 4, "heads": 2, "stages": 1, "blocks": 1}}),
    ],
)
def test_a_stopped_run_of_release_0_3_goes_on_to_its_weights(name, narrow, own_config, tmp_path):
    """That release ran its bundled config, narrowed, for 6 steps: once whole, and once until 2."""
    released = ROOT / "tests/released/version_3"
    out = shutil.copytree(released / "stopped" / name, tmp_path / "run")
    settings = load_config(name).model_dump(exclude_none=True)
    settings["segmenter"] |= narrow | {"prong_channels": 8}
    config = out / "config.yaml" if own_config else RunConfig(**settings)
    stopped = pyg_hep.load_model(out / "checkpoint.safetensors").state_dict()
    found = pyg_hep.train_model(config, released / "converted.h5", out, resume=True).state_dict()
    expected = pyg_hep.load_model(released / "stopped" / f"{name}.safetensors").state_dict()
    # The softmax cancels a key's bias, so its gradient is mostly rounding, which Adam inflates.
    for key, weights in expected.items():
        assert_close(found[key], weights, atol=2e-4 if "lin_key.bias" in key else 2e-5, rtol=0)
    assert found.keys() == expected.keys()
    assert (stopped["head.output.weight"] - expected["head.output.weight"]).abs().max() > 1e-3
    assert history(out)[-1]["steps"] == "6"


def test_frozen_parameters_stay_as_they_are_through_a_resume(tmp_path, monkeypatch):
    config, data = config_and_data("hpst", tmp_path, steps=4, frozen=["backbone"])
    before = run._new_model(config, pyg_hep.open_dataset(data), None).state_dict()
    signal_at(monkeypatch, 2)
    with pytest.raises(SystemExit):
        pyg_hep.train_model(config, data, tmp_path / "run")
    model = pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
    changed = {name for name, own in model.named_parameters() if not own.equal(before[name])}
    assert "head.output.weight" in changed
    assert not [name for name in changed if name.startswith("backbone.")]

    config = config.with_training(frozen=["backbone", "prongs", "head"])
    with pytest.raises(InputError, match="nothing to train"):
        pyg_hep.train_model(config, data, tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_step_that_uses_no_trainable_parameter_changes_nothing(tmp_path, monkeypatch):
    config, data = config_and_data("gat", tmp_path, steps=2)
    monkeypatch.setattr(SegmentationTask, "loss", lambda *_: torch.ones(()))
    model = pyg_hep.train_model(config, data, tmp_path / "run")
    untrained = run._new_model(config, pyg_hep.open_dataset(data), None)
    assert_close(model.state_dict(), untrained.state_dict(), atol=0, rtol=0)


def test_only_the_remaining_time_is_used(tmp_path, monkeypatch):
    """On a clock that gains 2 seconds a step, and a day between the two calls."""
    config, data = config_and_data("gat", tmp_path)
    days = [0]
    rates = signal_at(monkeypatch, 12, number=signal.SIGINT)
    clock = SimpleNamespace(monotonic=lambda: 2.0 * len(rates) + 86400 * days[0])
    for module in schedule, run:
        monkeypatch.setattr(module, "time", clock)
    with pytest.raises(KeyboardInterrupt):
        pyg_hep.train_model(config, data, tmp_path / "run", minutes=1)
    days[0] = 1
    pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
    assert len(rates) == 31  # the first step of each call is free
    assert rates[8:] == sorted(rates[8:], reverse=True)


def test_resuming_with_anything_else_is_refused(tmp_path, monkeypatch):
    config, data = config_and_data("gat", tmp_path, steps=5)
    out = tmp_path / "run"
    signal_at(monkeypatch, 2)
    with pytest.raises(SystemExit):
        pyg_hep.train_model(config, data, out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    other = write(tmp_path / "b.h5", sample_columns("nova", 29))
    columns = sample_columns("nova", 30)
    relabelled = write(tmp_path / "c.h5", columns | {"cvnmap_label": 0 * columns["cvnmap_label"]})
    with pytest.raises(InputError, match=r"has training\.steps = 5, but this call has 8"):
        pyg_hep.train_model(config.with_training(steps=8), data, out, resume=True)
    for source, settings, cause in (
        (relabelled, {"resume": True}, "has data.checksum"),
        (data, {}, "already holds config.yaml.*--resume"),
        (data, {"resume": True, "seed": 1}, "has training.seed = 0, but this call has 1"),
        (other, {"resume": True}, "has data.events = 30, but this call has 29"),
    ):
        with pytest.raises(InputError, match=cause):
            pyg_hep.train_model(config, source, out, **settings)
    with pytest.raises(InputError, match="its run is not finished"):
        pyg_hep.load_model(out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    (out / "checkpoint.safetensors").write_bytes(before[out / "checkpoint.safetensors"][:-9])
    with pytest.raises(InputError, match=r"checkpoint\.safetensors: .*damaged"):
        pyg_hep.train_model(config, data, out, resume=True)


@pytest.mark.parametrize("spoil", [lambda loss: loss + torch.inf, lambda loss: (0 * loss).sqrt()])
def test_a_nan_stops_the_run_with_its_last_good_checkpoint(tmp_path, monkeypatch, spoil):
    config, data = config_and_data("gat", tmp_path, checkpoint_seconds=0)
    rates = signal_at(monkeypatch)
    loss = SegmentationTask.loss
    monkeypatch.setattr(
        SegmentationTask, "loss", lambda *own: spoil(loss(*own)) if len(rates) == 4 else loss(*own)
    )
    with pytest.raises(InputError, match="the loss became NaN"):
        pyg_hep.train_model(config, data, tmp_path / "run")
    path = tmp_path / "run" / "checkpoint.safetensors"
    assert Checkpoint.load(path).position.steps == 3
    assert pyg_hep.load_model(path).segment(pyg_hep.open_dataset(data)[0])[0].isfinite().all()


@pytest.mark.parametrize(
    ("owner", "moment", "cause"),
    [
        (run, "_new_model", "has written there since"),
        (SegmentationTask, "loss", "is writing there"),
    ],
)
def test_two_calls_never_share_a_folder(tmp_path, monkeypatch, owner, moment, cause):
    config, data = config_and_data("gat", tmp_path, steps=1)
    original = getattr(owner, moment)

    def interrupted_by_another_call(*arguments):
        monkeypatch.setattr(owner, moment, original)
        pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
        return original(*arguments)

    monkeypatch.setattr(owner, moment, interrupted_by_another_call)
    with pytest.raises(InputError, match=f"another run {cause}"):
        pyg_hep.train_model(config, data, tmp_path / "run")


@pytest.mark.parametrize("logger", ["CSVLogger", "lightning.fabric.loggers.CSVLogger"])
def test_the_folder_describes_the_run_and_loggers_get_its_scores(tmp_path, logger):
    config, data = config_and_data("gat", tmp_path, loggers=[logger])
    pyg_hep.train_model(config, data, out := tmp_path / "run", epochs=2, seed=5)
    names = "config.yaml curves.png lightning_logs metrics.csv model.safetensors run.json"
    assert sorted(os.listdir(out)) == names.split()
    record = json.loads((out / "run.json").read_text())
    assert (record["seed"], record["data"]["events"]) == (5, 30)
    assert record["versions"]["numpy"] == np.__version__
    logged = [row["ovr_auc"] for row in history(out / "lightning_logs/version_0") if row["ovr_auc"]]
    assert logged == [row["ovr_auc"] for row in history(out)]
    for name in "NoLogger", "pathlib.Path":
        with pytest.raises(InputError, match=f"training.loggers: {name}: "):
            pyg_hep.train_model(config.with_training(loggers=[name]), data, tmp_path / "other")
    assert not (tmp_path / "other").exists()


# It loads the package once, and forks a run for each line that it is given.
FORKING = """
import os, sys, torch, pyg_hep.train, pyg_hep.plot
torch.set_num_threads(1)
pyg_hep.train_model(*sys.argv[1:3], sys.argv[3] + "-whole", progress=False)
for _ in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        pyg_hep.train_model(*sys.argv[1:], resume=True, progress=False)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hpst", "showers"])
def test_twenty_kills_at_random_moments_change_no_weight(name, tmp_path):
    config, data = config_and_data(name, tmp_path, steps=250, checkpoint_seconds=0, max_shift=3)
    config.save(tmp_path / "c.yaml")
    out = tmp_path / "run"
    random = np.random.default_rng(0)
    ends = []
    command = sys.executable, "-c", FORKING, tmp_path / "c.yaml", data, out

    def written():
        return [path.stat().st_mtime_ns for path in out.glob("checkpoint.*")]

    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as server:
        for kill in range(21):
            print(file=server.stdin)
            child = int(server.stdout.readline())
            if kill < 20:
                # The first few land in set-up. The others follow a few more checkpoints.
                for _ in range(random.integers(1, 5) * (kill > 2)):
                    seen = written()
                    while written() == seen:
                        time.sleep(0.002)
                time.sleep(random.uniform(0, 0.1))
                os.kill(child, signal.SIGKILL)
            ends.append(int(server.stdout.readline()))
            if kill == 19:
                assert Checkpoint.load(out / "checkpoint.safetensors").position.steps > 0
    assert ends == [-signal.SIGKILL] * 20 + [0]
    found, expected = (pyg_hep.load_model(f"{out}{end}").state_dict() for end in ("", "-whole"))
    assert_close(found, expected, atol=0, rtol=0)
    assert not list(out.glob(".*"))
