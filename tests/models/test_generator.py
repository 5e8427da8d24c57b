import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep import InputError
from pyg_hep.geometry import EPIC
from pyg_hep.models import ShowerGenerator
from pyg_hep.models.generation.coupling import coupling_logits
from pyg_hep.models.generation.lattice import Lattice
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.models.generation.showers import showers_on_grid
from pyg_hep.train import load_config
from tests.helpers import GENERATORS, small_generator

MOMENTA = [2.0, 90, 11, 40, 5]


@pytest.fixture(params=[*GENERATORS, "epic-fpcd", "epic-showers"])
def model(request):
    name = request.param
    return small_generator(name) if name in GENERATORS else pyg_hep.load_model(name)


def test_a_detector_could_read_out_every_shower(model):
    grid, showers = model.output_grid, model.generate(MOMENTA, seed=0)
    cells = showers["cell"]
    exact = (cells.pos.numpy() - grid.origin) / grid.pitch
    assert len(exact) > 0
    assert abs(exact - exact.round()).max() < 1e-3
    assert ((exact.round() >= 0) & (exact.round() < grid.shape)).all()
    assert len(np.unique(np.c_[cells.batch, exact.round()], axis=0)) == len(exact)
    assert (cells.x >= 3e-4).all()
    assert showers.momentum.tolist() == MOMENTA


def test_a_shower_depends_on_its_seed_and_number_and_not_on_its_batch(model):
    together = model.generate(MOMENTA, seed=4)
    assert_close(model.generate(MOMENTA, seed=4).to_dict(), together.to_dict(), atol=0, rtol=0)
    alone = model.generate(MOMENTA[3], seed=4, first=3)
    assert_close(alone[0].to_dict(), together[3].to_dict(), atol=0, rtol=5e-3)
    for other in model.generate(MOMENTA[3], seed=5, first=3), model.generate(MOMENTA[3], seed=4):
        assert not torch.equal(other["cell"].x, alone["cell"].x)


def test_every_parameter_gets_a_finite_gradient_with_an_empty_shower_in_the_batch(model):
    batch = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter")).batch(range(3))
    batch["cell"].x[batch["cell"].batch == 2] = 0
    sum(model(batch).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(("name", "published"), [("fpcd-paper", 620_678), ("caloscore", 2_572_161)])
def test_the_paper_s_models_have_its_size_and_steps(name, published):
    config = load_config(name).generator
    size = sum(parameter.numel() for parameter in ShowerGenerator(config, EPIC).parameters())
    assert size == pytest.approx(published, rel=0.1)
    assert (config.sampler, config.steps) == ("ddim", 512)


def test_only_particles_within_1_percent_of_training_are_accepted():
    model = pyg_hep.load_model("epic-fpcd")
    assert model.generate([0.995, 126], [15.45, 18.6], [360, -180], steps=1).num_graphs == 2
    for particle, message in (
        ((127, 17), "momentum of 127 GeV is outside .* 1 to 125 GeV"),
        ((0.98, 17), "momentum of 0.98 GeV"),
        ((10, 18.7), "theta of 18.7 degrees is outside .* 15.57 to 18.43 degrees"),
        ((math.nan, 17), "momentum of nan"),
        ((10, 17, math.inf), "phi of inf"),
        (([10, 20], [17, 17, 17]), "2 of momentum, 3 of theta"),
    ):
        with pytest.raises(InputError, match=message):
            model.generate(*particle)


def test_phi_outside_a_sector_that_spans_the_branch_cut_is_refused():
    model = small_generator("fpcd-paper")
    model.particles.quantiles[2] = torch.cat(
        [torch.linspace(-180, -170, 1024), torch.linspace(170, 180, 1024)]
    )
    assert model.generate(10, phi=[179, -179, 185]).num_graphs == 3
    with pytest.raises(InputError, match=r"phi of 0 degrees .* no phi from -170 up to 170"):
        model.generate(10, phi=0)


@pytest.mark.parametrize("name", ["epic-fpcd", "epic-showers"])
def test_the_bundled_models_showers_point_where_they_are_told(name):
    showers = pyg_hep.load_model(name).generate([60.0] * 4, 17, [0, 90, 135, -45], seed=0)
    for shower in showers.to_data_list():
        x, y, z = (shower["cell"].x * shower["cell"].pos).sum(dim=0).tolist()
        assert math.degrees(math.atan2(math.hypot(x, y), z)) == pytest.approx(17, abs=1)
        assert math.degrees(math.atan2(y, x)) == pytest.approx(shower.phi.item(), abs=4)


def test_phi_of_cells_on_both_sides_of_the_branch_cut_is_near_180():
    cells = {
        "pos": torch.tensor([[-1200, 100, 3821.5], [-1200, -100, 3821.5]]),
        "x": torch.ones(2, 1),
    }
    shower = HeteroData(cell=cells, momentum=torch.ones(1), theta=torch.ones(1))
    assert abs(showers_on_grid(shower, EPIC)[0].phi.item()) == pytest.approx(180)


def test_the_scaler_standardises_and_inverts():
    scaler, values = LogitScaler(2), torch.rand(500, 2) ** 3 * torch.tensor([1, 50])
    scaler.fit(values)
    assert_close(torch.std_mean(scaler(values), 0, correction=0), (torch.ones(2), torch.zeros(2)))
    assert_close(scaler.inverse(scaler(values)), values, atol=1e-4, rtol=1e-4)


def test_the_lattice_s_mean_follows_bayes_rule():
    lattice, x_t, t = Lattice(54), 2 * torch.randn(6, 2), torch.rand(6) * 0.8 + 0.1
    alpha, sigma = (f(t * math.pi / 2).view(6, 1, 1) for f in (torch.cos, torch.sin))
    weight = torch.distributions.Normal(alpha * lattice.place, sigma).log_prob(x_t[..., None]).exp()
    expected = weight @ lattice.place / weight.sum(dim=2)
    assert_close(lattice.mean(lattice.evidence(x_t, t)), expected, atol=1e-4, rtol=0)


def test_every_offset_has_a_site_that_leads_back_to_it():
    lattice, offsets = Lattice(54), torch.arange(-54, 55)
    site = lattice.site(offsets)
    share = (offsets - lattice.first[site] + 0.5) / (lattice.last - lattice.first + 1)[site]
    assert torch.equal(lattice.offset(lattice.place[site], share).round().long(), offsets)


def test_coupling_pulls_to_the_last_layer_s_cell_and_pushes_from_a_taken_one():
    near = torch.zeros(3, 2, 9)
    near[:, 1, 4], near[0, 0, 3], near[1, 0], near[2, 0, 6] = 1, 1, 1 / 9, 1
    weights = torch.tensor([[(math.log(3) - 1) / 2, 0, -0.5, 0, -1]] * 3)  # w1 = 3, w3 = 1, g = 1/2
    factors = coupling_logits(near, weights, torch.tensor([0, 1, 1]), 1, 2).exp()
    assert_close(factors[1, 0], torch.tensor([1, 1, 1, 1 + 3 + 0.3, 1, 1, 1 - 0.999 / 2, 1, 1]))


def test_chance_gaps_in_a_small_sample_s_phi_are_not_refused():
    phi = torch.arange(-180.0, 180)
    assert torch.equal(small_generator("fpcd-paper").check(10, None, phi)["phi"], phi)
