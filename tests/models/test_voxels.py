import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import pyg_hep
from pyg_hep import ops
from pyg_hep.models import GeneratorConfig
from pyg_hep.models.generation.voxels import Voxels, design
from pyg_hep.models.generation.voxels.mixture import Mixture
from pyg_hep.models.generation.voxels.network import VoxelNetwork
from pyg_hep.models.generation.voxels.plan import Plan
from pyg_hep.models.generation.voxels.rings import NO_VOXEL, Rings
from pyg_hep.models.generation.voxels.total import Total, scaled_to
from pyg_hep.models.generation.voxels.wavefront import Wavefront
from pyg_hep.train import RunConfig
from pyg_hep.train.generation import new_generator
from tests.helpers import GENERATORS, read
from tests.models.toy_voxels import (
    CALORIMETERS,
    SMALL,
    THRESHOLD,
    all_cells,
    as_tensors,
    random_showers,
    shower_file,
    small_voxels,
)
from tests.train.runs import signal_at


@pytest.fixture(params=CALORIMETERS)
def grid(request):
    return CALORIMETERS[request.param]


def test_sectors_are_periodic_and_the_edges_have_no_neighbour():
    rings = Rings(CALORIMETERS["round"])
    for layers, outwards, around in (0, 0, 1), (-1, 0, -3), (2, 1, 0), (0, -1, 8):
        moved = rings.cell + np.array([outwards, around, layers])
        moved[:, 1] %= 8
        exists = ((moved >= 0) & (moved < [3, 8, 6])).all(axis=1)
        found = rings.neighbor(layers, outwards, around)
        assert np.array_equal(found != NO_VOXEL, exists)
        assert np.array_equal(rings.cell[found[exists]], moved[exists])


def test_a_neighbour_in_a_layer_of_other_bins_holds_the_voxel_s_centre():
    grid = CALORIMETERS["ragged"]
    rings = Rings(grid)
    own = np.flatnonzero((rings.layer == 1) & (rings.ring < 3))
    behind = grid.centres(rings.cell[own]) + np.array([0, 0, 2])
    assert np.array_equal(rings.cell[rings.neighbor(1, 0, 0)[own]], grid.locate(behind))


def test_a_voxel_sees_the_sums_of_earlier_steps_alone(grid):
    rings = Rings(grid)
    front = Wavefront(rings)
    images, planned = torch.rand(len(rings), 2), torch.rand(grid.shape[2] + len(rings), 2)
    seen, overview = front.true_inputs(images, planned)
    for step in range(len(front.step_sizes)):
        pools = torch.zeros(front.pool_count, 2)
        for own_pool in front.filled:
            pools.index_add_(0, own_pool, images * (front.step < step)[:, None])
        now = front.step == step
        assert_close(seen[:, now], torch.cat([pools.log1p(), planned])[front.seen[:, now]])
        assert_close(overview[:, step], pools[front.overview])


def test_training_sees_the_distributions_that_sampling_drew_from(grid, monkeypatch):
    model, predict, draw_plan = small_voxels(grid), VoxelNetwork.predict, Plan.draw
    model.design.network.screen_output.bias.data += 100  # so that both see every voxel
    monkeypatch.setattr(design, "scaled_to", lambda _, images: images)
    monkeypatch.setattr(Total, "draw", lambda *_: torch.tensor([300.0]))
    plans, outputs, with_total = [], [], Voxels._with_total
    monkeypatch.setattr(Plan, "draw", lambda *given: plans.append(draw_plan(*given)) or plans[0])
    monkeypatch.setattr(Plan, "of", lambda *_: plans[0].clone())
    monkeypatch.setattr(
        VoxelNetwork, "predict", lambda *given: outputs.append(predict(*given)) or outputs[-1]
    )
    with ops.plain_torch():
        shower = model.generate(5, seed=1)
    assert len(shower["cell"].x) > 10
    monkeypatch.setattr(
        Voxels, "_with_total", lambda own, _, *rest: with_total(own, torch.tensor([300.0]), *rest)
    )
    model(shower)
    *drawn, trained = (torch.cat([lit, *mixture]) for lit, mixture in outputs)
    assert_close(trained[:, model.design.front.order], torch.cat(drawn, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("showers", [1, 16, 37])
def test_the_kernel_draws_the_showers_of_the_definition(grid, showers):
    model, momentum = small_voxels(grid), np.linspace(2, 9, showers)
    found = model.generate(momentum, seed=showers).to_data_list()
    with ops.plain_torch():
        expected = model.generate(momentum, seed=showers).to_data_list()
    pairs = [(a["cell"], b["cell"]) for a, b in zip(found, expected, strict=True)]
    same = [torch.equal(a.pos, b.pos) and torch.allclose(a.x, b.x, rtol=1e-3) for a, b in pairs]
    assert same.count(False) <= showers // 30  # rounding may tip a draw
    assert all(len(a.x) for a, _ in pairs)


def test_a_shower_does_not_depend_on_its_batch(grid, backend):
    model = small_voxels(grid)
    alone = model.generate(5, seed=3, first=20)["cell"]
    among_others = model.generate([5] * 30, seed=3)[20]["cell"]
    assert_close(alone.pos, among_others.pos)
    assert_close(alone.x, among_others.x, rtol=1e-3, atol=0)


def test_cells_come_back_from_the_particle_s_frame(grid):
    frame = small_voxels(grid).design.frame
    particles, cells = as_tensors(*random_showers(grid, 20))
    assert_close(frame.cells(particles, frame.images(particles, cells)), cells)


def test_boxes_put_the_particle_s_line_in_the_middle():
    grid = CALORIMETERS["boxes"]
    frame = small_voxels(grid).design.frame
    particles, _ = as_tensors(*random_showers(grid, 20))
    images = (frame.cell[:, :2] == 3).all(dim=1, keepdim=True).expand(-1, 20).float()
    shower, cell, _ = frame.cells(particles, images).numpy()
    pos = grid.centres(cell)
    theta, phi = (np.radians(angle.numpy()[shower]) for angle in particles[1:])
    line = pos[:, 2] * np.tan(theta) * np.array([np.cos(phi), np.sin(phi)])
    assert len(pos) == 20 * 5
    assert np.abs(pos[:, :2] - line.T).max() <= 5.001


def test_only_round_showers_are_turned_in_training():
    grid = CALORIMETERS["round"]
    frame = small_voxels(grid).design.frame.train()
    particles, cells = as_tensors(*random_showers(grid, 200))
    turned = frame.images(particles, cells).view(6, 3, 8, 200)
    plain = frame.eval().images(particles, cells).view(6, 3, 8, 200)
    ways = [image.roll(turn, 2) for image in (plain, plain.flip(2)) for turn in range(8)]
    fits = torch.stack([(way == turned).flatten(0, 2).all(dim=0) for way in ways])
    assert fits.any(dim=0).all()
    assert fits.any(dim=1).all()

    frame.fit(particles, cells._replace(energy=cells.energy * (1 + (cells.cell[:, 1] < 4))))
    assert torch.equal(frame.train().images(particles, cells).view_as(plain), plain)


def test_the_mixture_is_scipy_s_folded_normals():
    weights, means, widths = np.array([[0.2, 0.5, 0.3], [0.1, 2, 4], [0.5, 0.3, 1]])
    parts = [
        stats.foldnorm(mean / width, scale=width) for mean, width in zip(means, widths, strict=True)
    ]
    fields = np.log(weights), means, np.log(widths)
    mixture = Mixture(*(torch.tensor(own).float()[:, None].expand(-1, 5000) for own in fields))
    drawn = mixture.draw(torch.rand(1, 5000), torch.randn(1, 5000)).abs()
    value = drawn[0].numpy()
    assert stats.kstest(value, lambda x: weights @ [part.cdf(x) for part in parts]).pvalue > 0.001
    density = weights @ [part.pdf(value) for part in parts]
    assert mixture.folded_log_density(drawn).exp().numpy() == pytest.approx(density, rel=1e-4)


def test_no_shower_holds_more_than_training_showed(grid):
    model = small_voxels(grid)
    model.design.network.output.bias.data += 50  # every voxel that passes gets the most
    model.design.total.output.bias.data[3:6] += 50  # and the total would be far too high
    showers = model.generate([1.2] * 20, seed=0)
    particles, (shower, _, energy) = random_showers(grid, 200)
    most = (np.bincount(shower, energy) / particles["momentum"]).max()
    drawn = np.bincount(showers["cell"].batch, showers["cell"].x[:, 0]) / 1.2
    assert 0.5 * most < drawn.max() <= most


def test_scaling_gives_the_total_and_keeps_the_same_voxels_lit():
    images = (1 + 9 * torch.rand(200, 30)) * (torch.rand(200, 30) < 0.3)
    images[:, 0] = 0
    energy = images.sum(dim=0) * torch.linspace(0.5, 1.5, 30)
    scaled = scaled_to(energy, images)
    assert_close(scaled.sum(dim=0), energy)
    assert torch.equal(scaled >= 1, images > 0)


def test_it_learns_a_track_that_lies_in_any_sector(tmp_path):
    """Only the voxels before it can tell a voxel whether it is on the track."""
    grid, random = CALORIMETERS["round"], np.random.default_rng(0)
    particles, _ = random_showers(grid, 400)
    shower, layer = np.divmod(np.arange(400 * 6), 6)
    cell = np.column_stack([np.ones_like(layer), random.integers(8, size=400)[shower], layer])
    energy = THRESHOLD * np.exp(random.normal(1 + layer / 2, 0.2))
    showers = shower_file(tmp_path / "a.h5", grid, particles, (shower, cell, energy))
    config = RunConfig(generator=SMALL, training={"learning_rate": 0.02})
    model = pyg_hep.train_model(config, showers, tmp_path / "run", steps=250, progress=False)

    shower, cell, energy = model.draw([5] * 300, None, None, 0, 0, None).cells
    lit = np.zeros((300, *grid.shape), bool)
    lit[shower, *cell.T] = True
    assert (cell[:, 0] == 1).mean() > 0.98
    assert lit[..., 1:][lit[..., :-1]].mean() > 0.7  # against 1/8 by chance
    slope, offset = np.polyfit(cell[:, 2], np.log(energy / THRESHOLD), 1)
    assert (slope, offset) == pytest.approx((0.5, 1), abs=0.1)


def test_a_resumed_run_is_the_unbroken_one_and_its_model_generates(grid, tmp_path, monkeypatch):
    showers = shower_file(tmp_path / "a.h5", grid, *random_showers(grid, 60))
    config = RunConfig(generator=SMALL, training={"batch_showers": 8, "steps": 6, "device": "cpu"})
    unbroken = pyg_hep.train_model(config, showers, tmp_path / "unbroken", progress=False)
    signal_at(monkeypatch, 3)
    with pytest.raises(SystemExit):
        pyg_hep.train_model(config, showers, tmp_path / "run", progress=False)
    pyg_hep.train_model(config, showers, tmp_path / "run", resume=True, progress=False)
    resumed = pyg_hep.load_model(tmp_path / "run")
    assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)

    out = pyg_hep.generate(tmp_path / "b.h5", tmp_path / "run", like=showers, seed=1)
    drawn = pyg_hep.open_dataset(out).columns(range(60))
    assert np.allclose(drawn.events["momentum"], showers.columns(range(60)).events["momentum"])
    assert set(map(tuple, grid.locate(drawn.hits["pos"]))) <= set(map(tuple, all_cells(grid)))
    assert drawn.hits["x"].min() >= 0.9999 * THRESHOLD


@pytest.mark.parametrize(
    ("section", "lit_share", "advised"),
    [
        (SMALL, 0.3, None),
        (SMALL, 0.003, "train showers"),
        (GENERATORS["showers"], 0.3, "train voxels"),
        (GENERATORS["showers"], 0.003, None),
    ],
)
def test_train_names_the_design_that_suits_the_file(section, lit_share, advised, tmp_path, caplog):
    grid = CALORIMETERS["boxes"]
    showers = shower_file(tmp_path / "a.h5", grid, *random_showers(grid, 200, lit_share))
    new_generator(GeneratorConfig(**section), showers, seed=0)
    assert [advised in message for message in caplog.messages] == [True] * bool(advised)


def test_tungsten_showers_are_chosen_and_read_without_an_xml(tmp_path):
    first = pyg_hep.generate(tmp_path / "a.h5", "tungsten-showers", momentum=10, events=50, seed=0)
    second = read(pyg_hep.generate(tmp_path / "b.h5", like=first, seed=1))
    assert second["showers"].shape == (50, 6480)
    assert second["showers"].sum(axis=1).mean() / 10_000 == pytest.approx(0.95, abs=0.03)
    assert set(second["pdg"]) == {11}
