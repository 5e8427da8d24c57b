import math
import re

import numpy as np
import pytest
import torch
import yaml
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep import InputError
from pyg_hep.geometry import EPIC, Cylinder, Layer
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation.cells import Cells, showers_on_grid
from pyg_hep.models.generation.layered.coupling import coupling_logits
from pyg_hep.models.generation.layered.offset_diffusion import OffsetDiffusion
from pyg_hep.models.generation.read_out import read_out
from pyg_hep.models.generation.scaler import LogitScaler
from pyg_hep.train import load_config
from tests.helpers import GENERATORS, ROOT, small_generator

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


def test_the_denoised_offset_follows_bayes_rule():
    bins, x_t, t = OffsetDiffusion(54), 2 * torch.randn(6, 2), torch.rand(6) * 0.8 + 0.1
    alpha, sigma = (f(t * math.pi / 2).view(6, 1, 1) for f in (torch.cos, torch.sin))
    weight = torch.distributions.Normal(alpha * bins.value, sigma).log_prob(x_t[..., None]).exp()
    expected = weight @ bins.value / weight.sum(dim=2)
    assert_close(bins.mean(bins.log_likelihood(x_t, t)), expected, atol=1e-4, rtol=0)


def test_every_offset_has_a_bin_that_leads_back_to_it():
    bins, offsets = OffsetDiffusion(54), torch.arange(-54, 55)
    index = bins.bin_of(offsets)
    share = (offsets - bins.first[index] + 0.5) / (bins.last - bins.first + 1)[index]
    assert torch.equal(bins.offset(bins.value[index], share).round().long(), offsets)


def test_coupling_pulls_to_the_last_layer_s_cell_and_pushes_from_a_taken_one():
    near = torch.zeros(3, 2, 9)
    near[:, 1, 4], near[0, 0, 3], near[1, 0], near[2, 0, 6] = 1, 1, 1 / 9, 1
    weights = torch.tensor([[(math.log(3) - 1) / 2, 0, -0.5, 0, -1]] * 3)  # w1 = 3, w3 = 1, g = 1/2
    factors = coupling_logits(near, weights, torch.tensor([0, 1, 1]), 1, 2).exp()
    assert_close(factors[1, 0], torch.tensor([1, 1, 1, 1 + 3 + 0.3, 1, 1, 1 - 0.999 / 2, 1, 1]))


def test_chance_gaps_in_a_small_sample_s_phi_are_not_refused():
    phi = torch.arange(-180.0, 180)
    assert torch.equal(small_generator("fpcd-paper").check(10, None, phi)["phi"], phi)


def test_the_read_out_gives_what_that_of_files_gives():
    shower, cell = torch.randint(3, (900,)), torch.randint(5, (900, 3)) * torch.tensor([1, 13, 7])
    deposits = Cells(shower, cell, 3e-4 * torch.rand(900))
    expected = EPIC.read_out(*deposits.numpy())
    assert 100 < len(expected[0]) < 300
    np.testing.assert_equal(read_out(deposits, EPIC).numpy(), expected)


def test_a_ring_or_sector_that_a_layer_lacks_joins_a_real_one():
    layers = Layer(r_edges=(0, 1, 2, 3), sectors=4), Layer(r_edges=(0, 5), sectors=2)
    cell = torch.tensor([[2, 3, 0], [2, 3, 1], [0, 1, 1], [1, 2, 1]])
    deposits = Cells(torch.zeros(4).long(), cell, torch.tensor([1.0, 2, 4, 8]))
    cells = read_out(deposits, Cylinder(layers=layers))
    assert cells.cell.tolist() == [[2, 3, 0], [0, 0, 1], [0, 1, 1]]
    assert cells.energy.tolist() == [1, 8, 6]


def test_a_design_for_boxes_refuses_a_cylinder():
    with pytest.raises(InputError, match="caloscore needs a grid of boxes, but the data has 1 vox"):
        ShowerGenerator(GeneratorConfig(caloscore={}), Cylinder(layers=[Layer(r_edges=(0, 1))]))


@pytest.mark.parametrize("name", GENERATORS)
def test_each_design_names_its_own_bundled_config_and_settings(name):
    design = load_config(name).generator.design_class
    assert design.default_training == name
    assert set() < design.search_space.keys() <= design.Config.model_fields.keys()


@pytest.mark.parametrize("name", GENERATORS)
def test_the_manual_gives_each_design_s_defaults(name):
    design = load_config(name).generator.design_class
    page = (ROOT / "docs/showers.md").read_text(encoding="utf-8")
    table = page.split(f"| Setting of `{design.name}` |")[1].split("\n\n")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.+?) \|", table, re.MULTILINE)
    documented = {setting: yaml.safe_load(default) for setting, default in rows}
    assert documented == design.Config().model_dump(mode="json")
