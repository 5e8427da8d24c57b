"""What only a GPU can show. Other tests run on it too, through the `device` fixture."""

import warnings
from contextlib import contextmanager

import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep import nn, ops
from tests.helpers import GENERATORS, SEGMENTERS, small_generator, small_segmenter
from tests.train.runs import config_and_data, history, signal_at

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@contextmanager
def counted_waits():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        caught.clear()
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def lattice(points=8000, events=60):
    return torch.randint(-30, 30, (points, 2)).float(), torch.randint(events, (points,))


@pytest.mark.parametrize("sizes", [(140, 1), (8000, 60), (8000, 1)], ids=str)
def test_graphs_and_voxels_are_the_cpu_s(sizes, backend):
    pos, batch = lattice(*sizes)
    for op in (
        lambda pos, batch: ops.knn_graph(pos, 8, batch),
        lambda pos, batch: ops.knn(pos, pos + 0.5, 20, batch, batch, dims=1),
        lambda pos, batch: torch.cat(ops.assign_voxels(pos, (3, 0.1), batch)),
    ):
        assert torch.equal(op(pos.cuda(), batch.cuda()).cpu(), op(pos, batch))


def test_the_host_waits_once_for_a_graph_a_pool_or_a_set_and_never_for_attention(backend):
    (pos, batch), x = (t.cuda() for t in lattice()), torch.randn(8000, 8, device="cuda")
    conv = nn.ViewAttentionConv(8, 4, pos_dim=2).cuda()
    sets = nn.SetAttentionConv(8, 4).cuda()
    pool = nn.VoxelPool(3)
    edges, waits = ops.knn_graph(pos, 8, batch), []
    for job in (
        lambda: ops.knn_graph(pos, 8, batch),
        lambda: pool(x, pos, batch),
        lambda: sets(x, batch),
        lambda: conv(x, edges, pos=pos).sum().backward(),
    ):
        with counted_waits() as caught:
            job()
        waits.append(sum("synchroniz" in str(warning.message) for warning in caught))
    assert waits == [1, 1, 1, 0]


@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_gives_the_cpu_s_result(name):
    model = small_segmenter(name)
    batch = pyg_hep.open_dataset(pyg_hep.sample_path("nova")).batch(range(60))
    expected, found = model.segment(batch), model.cuda().segment(batch)
    assert_close(found.class_probability.cpu(), expected.class_probability, atol=1e-3, rtol=0)
    assert (found.prong.cpu() == expected.prong).float().mean() > 0.98


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_gives_the_cpu_s_showers(name):
    model = small_generator(name)
    expected = model.generate([5.0] * 20, seed=0)["cell"].ptr.diff()
    found = model.cuda().generate([5.0] * 20, seed=0)["cell"].ptr.diff()
    assert (expected - found).abs().median() <= 1


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["hpst", "showers", "fpcd"])
def test_a_run_on_the_gpu_goes_on_and_lowers_its_loss(name, precision, tmp_path, monkeypatch):
    config, data = config_and_data(name, tmp_path, epochs=5, precision=precision, device="cuda")
    signal_at(monkeypatch, 8)
    with pytest.raises(SystemExit):
        pyg_hep.train_model(config, data, tmp_path / "run")
    pyg_hep.train_model(config, data, tmp_path / "run", resume=True)
    first, *_, last = history(tmp_path / "run")
    loss = "training_loss" if name == "hpst" else "cells_loss"
    assert float(last[loss]) < float(first[loss])
