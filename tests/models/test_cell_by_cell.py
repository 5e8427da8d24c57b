import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError, ops
from pyg_hep.geometry import EPIC, Grid
from pyg_hep.models.generation.cell_by_cell import design
from pyg_hep.models.generation.cell_by_cell.folding import Fold
from pyg_hep.models.generation.cell_by_cell.network import measurements
from pyg_hep.models.generation.cell_by_cell.recent_cells import RecentCells
from tests.helpers import ROOT, small_generator

WITH_MEMORY = ROOT / "benchmarks/models/showers.safetensors"


@pytest.mark.parametrize("name", ["epic-showers", WITH_MEMORY], ids=["no memory", "memory"])
@pytest.mark.parametrize("phi", [20, 100, -120])
def test_training_sees_the_distributions_that_sampling_drew_from(name, phi, monkeypatch, backend):
    """The two build the shower's past in different ways: all at once, and cell by cell."""
    model, drawn, trained, choose = pyg_hep.load_model(name), [], [], ops.choose
    monkeypatch.setattr(ops, "choose", lambda *pair: drawn.append(pair[0]) or choose(*pair))
    uniform = design.Sampling.uniform

    def falling_within_bins(self, *shape):  # so that sorting by energy keeps the drawn order
        numbers = uniform(self, *shape)
        if len(shape) == 2:
            numbers[0, :, 4] = torch.linspace(0.9, 0.1, shape[0])
        return numbers

    monkeypatch.setattr(design.Sampling, "uniform", falling_within_bins)
    shower = model.generate(100, 17, phi, seed=1)
    monkeypatch.setattr(
        design,
        "cross_entropy",
        lambda logits, *_, **__: trained.append(logits) or torch.ones(()),
    )
    model(shower)
    cells = len(shower["cell"].x)
    assert cells > 50
    for stage, logits in enumerate([trained[0].roll(1, 0), *trained[1:]]):
        expected = torch.cat(drawn[stage::4])[: len(logits)]
        assert_close(logits.softmax(dim=1), expected.softmax(dim=1), atol=2e-4, rtol=0)


def test_no_shower_holds_more_than_its_particle_or_runs_on():
    model = small_generator("showers")
    model.design.network.layer_bias.weight.data[:, :2] += torch.tensor([-50.0, 5])  # never stop
    model.design.network.energy_bias.weight.data += 9 * torch.arange(64)  # always the most
    model.design.max_level.fill_(3)
    showers = model.generate([1.1, 2, 100], seed=0)
    energy = ops.segment_sum(showers["cell"].x[:, 0], showers["cell"].batch, 3)
    assert (energy <= showers.momentum).all()
    assert energy[0] > 0.9
    assert showers["cell"].ptr.diff()[2] == model.design.most_cells


def test_folding_brings_every_direction_into_one_octant_and_can_be_undone():
    direction, cell = torch.randn(200, 2), torch.randint(55, (200, 2))
    fold, shower = Fold.of(direction, EPIC, True), torch.arange(200)
    assert_close(fold.vector(direction), direction.abs().sort(descending=True).values)
    assert torch.equal(fold.cells(cell, shower) - 27, fold.vector(cell - 27))
    assert torch.equal(fold.undo(fold.cells(cell, shower), shower), cell)


def test_only_the_grid_s_own_symmetries_are_folded():
    grid = Grid(shape=(10, 12, 5), origin=(-45, 0, 100), pitch=(10, 10, 10), threshold=1e-3)
    direction = torch.tensor([[-1.0, -3]])
    assert Fold.of(direction, grid, True).vector(direction).tolist() == [[1, -3]]
    assert Fold.of(direction, EPIC, False).vector(direction).tolist() == [[-1, -3]]


def test_a_mirrored_particle_gives_the_mirrored_shower():
    model = pyg_hep.load_model("epic-showers")
    a, b = (model.generate(20, 17, phi, seed=3)["cell"].pos.numpy() for phi in (30, 150))
    assert np.array_equal(np.unique(a * [-1, 1, 1], axis=0), np.unique(b, axis=0))


def test_steps_are_refused():
    with pytest.raises(InputError, match="epic-fpcd"):
        small_generator("showers").generate(10, steps=4)


def test_the_kernels_draw_the_showers_of_the_definition():
    model, momentum = pyg_hep.load_model(WITH_MEMORY), np.geomspace(2, 100, 60)
    found = model.generate(momentum, seed=0).to_data_list()
    with ops.plain_torch():
        expected = model.generate(momentum, seed=0).to_data_list()
    pairs = zip(found, expected, strict=True)
    same = sum(torch.equal(a["cell"].pos, b["cell"].pos) for a, b in pairs)
    assert same >= 57  # rounding may tip a draw


def test_a_track_s_last_cell_holds_the_fading_averages_of_its_steps():
    """It steps along x in every other layer, and a second track lies far from it."""
    layer = torch.arange(1, 12).repeat_interleave(2)
    x = torch.where(torch.arange(22) % 2 == 0, 30, 10 + layer // 2)
    cell = torch.stack([x, torch.full_like(x, 20), layer], dim=1)
    axis = torch.tensor([10.0, 5.0]).expand(22, 2)
    measured = measurements(torch.ones(22, 1), cell[:, :2] - axis)
    rows = RecentCells(4, 20).after_each_cell(torch.zeros_like(x), cell, measured, axis)
    steps = np.diff(x[1::2].numpy())[::-1]
    expected = [1.5 * (1 - decay) * steps @ decay ** np.arange(10) for decay in (0, 0.6, 0.9)]
    assert rows[-1, 0, 3:21:7].tolist() == pytest.approx(expected, abs=1e-6)
    assert rows[-1, :, -2].tolist() == [15, 30, 15, 30]
