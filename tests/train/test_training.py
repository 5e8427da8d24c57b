from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError
from pyg_hep.train import RunConfig, TrainingConfig, load_config, schedule
from pyg_hep.train.optimizer import Muon, orthogonalize
from pyg_hep.train.run import _split
from tests.helpers import GENERATORS, SEGMENTERS, sample_columns, write
from tests.train.runs import config_and_data, history, signal_at


@pytest.mark.parametrize("name", [*SEGMENTERS, *GENERATORS])
def test_training_lowers_the_loss_and_saves_what_it_returns(name, tmp_path):
    config, data = config_and_data(name, tmp_path)
    model = pyg_hep.train_model(config, data, tmp_path / "run", epochs=5, seed=3)
    rows = history(tmp_path / "run")
    assert [int(row["events"]) for row in rows] == [24, 48, 72, 96, 120]
    loss = "cells_loss" if name in GENERATORS else "training_loss"  # the first has fixed noise
    assert float(rows[-1][loss]) < float(rows[0][loss])
    assert_close(
        pyg_hep.load_model(tmp_path / "run").state_dict(), model.state_dict(), atol=0, rtol=0
    )
    saved = load_config(tmp_path / "run" / "config.yaml")
    assert (saved.segmenter or saved.generator, saved.training.seed) == (model.config, 3)


def test_the_seed_decides_the_run_and_the_scales_are_the_data_s(tmp_path):
    config, data = config_and_data("hpst", tmp_path)
    runs = [
        pyg_hep.train_model(config, data, tmp_path / str(run), epochs=1, seed=seed)
        for run, seed in enumerate([1, 1, 2])
    ]
    weights = [model.head.output.weight for model in runs]
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])
    columns, scales = sample_columns("nova", 30), runs[0].normalization
    assert scales.value_scale == pytest.approx(columns["cvnmap_value"].mean())
    assert scales.pos_std[1] == pytest.approx((columns["cvnmap_index"][:, 1] % 80).std())


def test_minutes_fit_the_whole_schedule_into_that_time(tmp_path, monkeypatch):
    """On a clock that gains 2 seconds a step, 1 minute is 30 steps."""
    config, data = config_and_data("gat", tmp_path)
    rates = signal_at(monkeypatch)
    clock = SimpleNamespace(monotonic=lambda: 2.0 * len(rates))
    monkeypatch.setattr(schedule, "time", clock)
    monkeypatch.setattr(pyg_hep.train.run, "time", clock)
    pyg_hep.train_model(config, data, tmp_path / "run", minutes=1)
    assert len(rates) == int(history(tmp_path / "run")[-1]["steps"]) == 30
    assert max(rates) == config.training.learning_rate
    assert max(rates[0], rates[-1]) < 0.05 * max(rates)


def test_validation_events_are_not_trained_on():
    events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))
    training, validation = _split(events, TrainingConfig(validation_share=0.1))
    assert len(validation) == 40
    assert sorted([*training, *validation]) == list(range(400))


def test_a_refused_run_leaves_nothing_behind(tmp_path):
    config, data = config_and_data("gat", tmp_path)
    columns = sample_columns("nova", 30)
    values = np.r_[columns["cvnmap_value"][:-1], np.nan]
    for design, bad, message in (
        (config, columns | {"cvnmap_value": values}, "event 29 has a NaN"),
        (
            config,
            {key: columns[key] for key in ("cvnmap_index", "cvnmap_value")},
            "needs true classes",
        ),
        (config, sample_columns("nova", 1), "at least 2 events"),
        (config, sample_columns("calorimeter", 5), "holds showers"),
        ("fpcd", columns, "holds multi-view events"),
    ):
        with pytest.raises(InputError, match=rf"data\.h5: .*{message}"):
            pyg_hep.train_model(design, write(data, bad), tmp_path / "run", epochs=1)
    assert list(tmp_path.iterdir()) == [data]


def test_an_earlier_run_is_never_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("precious")
    with pytest.raises(InputError, match="already holds"):
        pyg_hep.train_model("hpst", pyg_hep.sample_path("nova"), tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "precious"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"segmenter": {"gat": {"widht": 3}}}, "segmenter.gat.widht: there is no such setting"),
        ({"segmenter": {"gat": {"heads": 3}}}, r"width \(128\) must be a multiple of heads \(3\)"),
        ({"segmenter": {}}, "exactly one backbone, such as gat, but got none"),
        ({"segmenter": {"gat": {}}, "training": {"epochs": 0}}, "training.epochs: input should be"),
        (None, "the top level"),
    ],
)
def test_a_bad_config_names_its_key(tmp_path, values, message):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(values))
    with pytest.raises(InputError, match=rf"mine\.yaml: .*{message}"):
        load_config(tmp_path / "mine.yaml")


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_orthogonalize_keeps_singular_vectors_and_levels_singular_values(shape):
    matrices = torch.randn(3, *shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices) @ right.mT
    levels = core.diagonal(dim1=1, dim2=2)
    assert_close(core, levels.diag_embed(), atol=1e-3, rtol=0)
    assert 0.6 < levels.min() < levels.max() < 1.25


def test_a_muon_step_by_formula():
    matrix, bias = torch.nn.Parameter(torch.ones(8, 2)), torch.nn.Parameter(torch.zeros(3))
    matrix.grad, bias.grad = (gradient := torch.randn(8, 2)).clone(), torch.tensor([5.0, -1, 2])
    Muon([{"params": [matrix], "orthogonal": True}, {"params": [bias]}], 0.1, 0.5).step()
    assert_close(matrix.data, 0.95 - 0.1 * 2 * orthogonalize(gradient[None])[0], atol=1e-4, rtol=0)
    assert_close(bias.data, torch.tensor([-0.1, 0.1, -0.1]))


def test_slow_set_up_still_leaves_half_the_minutes(monkeypatch):
    times, progress = iter([500, 515, 530]), []
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: next(times)))
    budget = schedule.Schedule(TrainingConfig(minutes=1), 1, 0, schedule.Position())
    for _ in range(3):
        budget.advance(SimpleNamespace(epoch=0, number=0, events=1), budget.time_spent())
        progress.append(budget.position.progress)
    assert progress == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("config", "sample", "message"),
    [
        (
            {"segmenter": {"gat": {}, "prongs": "slots", "prong_channels": 3}},
            "nova",
            r"event \d+ has \d+ prongs",
        ),
        (
            {"generator": {"layered": {"max_layer_hits": 3}}},
            "calorimeter",
            r"a shower has \d+ hits in one layer",
        ),
    ],
)
def test_data_too_rich_for_the_model_is_refused_before_training(tmp_path, config, sample, message):
    with pytest.raises(InputError, match=rf"{sample}\.h5: {message}"):
        pyg_hep.train_model(RunConfig(**config), pyg_hep.sample_path(sample), tmp_path / "run")


@pytest.mark.parametrize("name", [*SEGMENTERS, "fpcd", "showers"])
def test_bfloat16_follows_float32(name, tmp_path):
    losses = []
    for precision in "float32", "bfloat16":
        config, data = config_and_data(name, tmp_path, steps=2, precision=precision)
        pyg_hep.train_model(config, data, tmp_path / precision)
        losses.append(float(history(tmp_path / precision)[-1]["training_loss"]))
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)
