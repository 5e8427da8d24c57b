import multiprocessing
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError
from pyg_hep.data import ShuffledBatches, Step, to_batch
from pyg_hep.io.hits import HitColumns
from pyg_hep.models import Segmenter, SegmenterConfig
from pyg_hep.train import TrainingConfig, loop, run, schedule
from pyg_hep.train.generation import GenerationTask
from pyg_hep.train.processes import launched_cluster
from pyg_hep.train.segmentation import SegmentationTask
from tests.helpers import GENERATORS, SEGMENTERS, python, sample_columns, small_generator, write
from tests.train.runs import config_and_data, history, signal_at


@pytest.mark.parametrize("batch_events", [None, 7])
@pytest.mark.parametrize(("count", "processes"), [(400, 3), (5, 4), (41, 2)])
def test_processes_share_each_pass_evenly(count, processes, batch_events):
    events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))
    batches = ShuffledBatches(events, np.arange(count), 1, 900, batch_events, processes)
    steps = list(zip(*(batches.one_pass(rank) for rank in range(processes)), strict=True))
    seen = torch.cat([own.batch.event_id for step in steps for own in step])
    assert sorted(seen.tolist()) == list(range(count))
    assert [step[0].ends_pass for step in steps] == [False] * (len(steps) - 1) + [True]
    for step in steps:
        sizes = np.array(
            [own.batch.num_graphs if batch_events else own.batch.num_nodes for own in step]
        )
        assert [own.weight for own in step] == pytest.approx(sizes / sizes.mean())
        assert step[0].events == sum(own.batch.num_graphs for own in step)


@pytest.mark.parametrize("name", ["hpst", pytest.param("gat", marks=pytest.mark.slow)])
def test_two_processes_give_the_gradients_of_one_even_with_an_empty_view(
    name, tmp_path, monkeypatch
):
    settings = {"steps": 1, "mirror": False, "batch_hits": 10**6, "validation_share": 0.4}
    config, _ = config_and_data(name, tmp_path, **settings)
    columns = sample_columns("nova", 9)
    events = pyg_hep.open_dataset(write(tmp_path / "a.h5", columns))
    training, held_out = run._split(events, config.training)
    second = next(ShuffledBatches(events, training, 0, 10**6, None, 2).steps(1)).batch.event_id
    event, pixel = columns["cvnmap_index"].T
    kept = ~np.isin(event, second) | (pixel < 8000)
    data = write(tmp_path / "b.h5", {key: rows[kept] for key, rows in columns.items()})
    events = pyg_hep.open_dataset(data)
    assert not len(
        next(ShuffledBatches(events, training, 0, 10**6, None, 2).steps(1)).batch["yz"].x
    )
    gradients = []

    def record(parameters, *_, **__):
        gradients.append([p.grad if p.grad is None else p.grad.clone() for p in parameters])
        return torch.ones(())

    monkeypatch.setattr(loop, "clip_grad_norm_", record)
    for processes in 1, 2:
        model = pyg_hep.train_model(config, data, tmp_path / str(processes), processes=processes)
    assert_close(*gradients, atol=1e-6, rtol=1e-3)
    assert max(gradient.abs().max() for gradient in gradients[0] if gradient is not None) > 0.01
    expected = SegmentationTask(model, config.training).scores([events.batch(held_out)])
    (row,) = history(tmp_path / "2")
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=1e-4)
    assert int(row["events"]) == len(training)


@pytest.mark.parametrize("name", [*SEGMENTERS, *GENERATORS, "apart"])
def test_every_parameter_gets_a_gradient_from_any_batch(name):
    if name in GENERATORS:
        task = GenerationTask(small_generator(name), TrainingConfig())
        whole = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter")).columns([0])
    else:
        design = SEGMENTERS.get(name, {"unet": {"width": 8, "heads": 2, "mix_views": False}})
        task = SegmentationTask(Segmenter(SegmenterConfig(**design)), TrainingConfig())
        whole = pyg_hep.open_dataset(pyg_hep.sample_path("nova")).columns([0])
    for kept in whole.hits["view"] == 0, whole.hits["view"] < 0:
        hits = {key: rows[kept] for key, rows in whole.hits.items()}
        batch = to_batch(
            HitColumns(kept.sum(keepdims=True), whole.events, hits),
            getattr(task.model, "views", ["cell"]),
        )
        task.model.train().zero_grad()
        task.weighted_loss(Step(batch, 0, 0, False, 1, 1.0)).backward()
        assert [key for key, own in task.model.named_parameters() if own.grad is None] == []


def test_two_processes_in_a_notebook_with_frozen_and_unused_parameters(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning.fabric.connector._IS_INTERACTIVE", True)
    config, data = config_and_data("gat", tmp_path, steps=2, processes=2)
    new_model = run._new_model
    before = {}

    def shift_in_the_second_process(layer, _inputs, output):
        return output + layer.shift if torch.distributed.get_rank() == 1 else output

    def model_with_extras(*arguments):
        model = new_model(*arguments)
        model.backbone.requires_grad_(False)
        model.unused = torch.nn.Linear(32, 32)
        layer = model.head.output
        layer.shift = torch.nn.Parameter(torch.zeros(layer.out_features))
        layer.register_forward_hook(shift_in_the_second_process)
        before.update({name: own.detach().clone() for name, own in model.named_parameters()})
        return model

    monkeypatch.setattr(run, "_new_model", model_with_extras)
    model = pyg_hep.train_model(config, data, tmp_path / "run")
    changed = {name for name, own in model.named_parameters() if not own.equal(before[name])}
    assert "head.output.shift" in changed
    assert changed == {name for name in before if name.startswith("head.")}


@pytest.mark.slow
def test_two_processes_stop_and_resume_together(tmp_path, monkeypatch):
    config, data = config_and_data("showers", tmp_path, steps=8, processes=2)
    expected = pyg_hep.train_model(config, data, tmp_path / "whole")
    signal_at(monkeypatch, 4, number=signal.SIGTERM)
    with pytest.raises(SystemExit):
        pyg_hep.train_model(config, data, tmp_path / "run")
    found = pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
    assert_close(found.state_dict(), expected.state_dict(), atol=0, rtol=0)


@pytest.mark.slow
def test_two_processes_follow_the_first_one_s_clock(tmp_path, monkeypatch):
    """It gains 8 seconds a step. The first step leaves 52 seconds, which last for 7 more."""
    config, data = config_and_data("gat", tmp_path, minutes=1, processes=2)
    rates = signal_at(monkeypatch)
    for module in schedule, run:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 8.0 * len(rates)))
    pyg_hep.train_model(config, data, tmp_path / "run")
    assert history(tmp_path / "run")[-1]["steps"] == "8"


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_processes_that_a_launcher_started(tmp_path, launcher):
    """srun is played by its environment, for two machines that are both this one."""
    config, data = config_and_data("gat", tmp_path, steps=4)
    expected = pyg_hep.train_model(config, data, tmp_path / "own", processes=2)
    config.save(tmp_path / "c.yaml")
    train = "-m", "pyg_hep", "train", tmp_path / "c.yaml", "--data", data, "--out", tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def task(rank):
        own = {"PROCID": rank, "NODEID": rank, "LOCALID": 0, "NTASKS": 2, "STEP_NUM_TASKS": 2}
        own["NTASKS_PER_NODE"] = 1
        environment = {f"SLURM_{name}": str(value) for name, value in own.items()}
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        return python(*train, "--nodes", 2, "--threads", 1, env=os.environ | environment)

    if launcher == "srun":
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(task, range(2)))
    else:
        torchrun = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", port
        results = [python(*torchrun, *train, "--processes", 2, "--threads", 1)]
    assert [result.returncode for result in results] == [0] * len(results), results
    assert "".join(result.stdout for result in results).count("wrote") == 1
    assert_close(pyg_hep.load_model(tmp_path / "run").state_dict(), expected.state_dict())


@pytest.mark.slow
def test_a_process_that_is_killed_gives_one_message(tmp_path, monkeypatch):
    config, data = config_and_data("gat", tmp_path, processes=2)
    loss = SegmentationTask.loss

    def killing_loss(*arguments):
        for child in multiprocessing.active_children():
            os.kill(child.pid, signal.SIGKILL)
        return loss(*arguments)

    monkeypatch.setattr(SegmentationTask, "loss", killing_loss)
    with pytest.raises(InputError, match=r"processes was killed.*--resume"):
        pyg_hep.train_model(config, data, tmp_path / "run")


def test_a_launcher_must_agree_with_the_config(monkeypatch):
    with pytest.raises(InputError, match=r"expected 2 x 4 processes.* started 1"):
        launched_cluster(TrainingConfig(nodes=2, processes=4))
    for name in "SLURM_NTASKS", "SLURM_STEP_NUM_TASKS":
        monkeypatch.setenv(name, "3")
    assert launched_cluster(TrainingConfig()) is None
    with pytest.raises(InputError, match="started 3"):
        launched_cluster(TrainingConfig(processes=2))
