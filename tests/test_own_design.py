"""A generator design that the package has never seen works with every call."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from pydantic import PositiveInt
from torch import nn
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError
from pyg_hep.geometry import EPIC
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation import Cells, ShowerDesign, register_design, repeat_each
from pyg_hep.models.generation.design import DESIGNS
from pyg_hep.settings import Settings
from pyg_hep.train import RunConfig, last_metrics
from tests.helpers import ROOT, needs_onnx, read, sample_columns, snippets, write
from tests.test_export import session_of
from tests.test_export_generators import gives_torch_s_shower, random_inputs
from tests.train.runs import history, signal_at


class NeedleConfig(Settings):
    width: PositiveInt = 8
    depth: PositiveInt = 5


@register_design
class Needle(ShowerDesign):
    """Shares a learned energy among the first cells on the particle's line, with some noise."""

    name = "needle"
    Config = NeedleConfig
    search_space = {"width": [4, 6]}  # noqa: RUF012

    def __init__(self, config, calorimeter, condition_channels):
        super().__init__(config, calorimeter, condition_channels)
        self.log_energy = nn.Sequential(
            nn.Linear(condition_channels, config.width), nn.Tanh(), nn.Linear(config.width, 1)
        )
        self.register_buffer("mean_energy", torch.ones(()))

    @property
    def most_cells(self):
        return self.config.depth

    def fit(self, particles, cells):
        self.mean_energy.fill_(cells.energy.sum() / len(particles.momentum))

    def losses(self, particles, condition, cells):
        energy = cells.sum_by_layer(cells.energy, len(condition), self.grid).sum(dim=1)
        target = (energy / self.mean_energy + 1e-3).log()
        return {"energy": nn.functional.mse_loss(self.log_energy(condition)[:, 0], target)}

    def sample(self, particles, condition, sampling):
        depth = self.config.depth
        shower = repeat_each(torch.full_like(particles.momentum, depth).long())
        layer = torch.arange(shower.size(0)) % depth
        across = particles.crossings(self.grid)[:, :depth].flatten(0, 1).round().long()
        noise = 0.1 * sampling.normal(shower=shower)
        energy = self.mean_energy * (self.log_energy(condition)[shower, 0] + noise).exp() / depth
        return Cells(shower, torch.cat([across, layer.unsqueeze(1)], dim=1), energy)


TRAINING = {"steps": 30, "batch_showers": 16, "learning_rate": 0.05, "validation_share": 0.2}
CONFIG = RunConfig(generator={"needle": {"depth": 3}}, training=TRAINING | {"device": "cpu"})


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data") / "geant4.h5", sample_columns("calorimeter", 60))


@pytest.fixture(scope="module")
def run(data):
    pyg_hep.train_model(CONFIG, data, data.parent / "run", progress=False)
    return data.parent / "run"


def test_it_trains_on_its_own_loss(run):
    losses = [float(row["energy_loss"]) for row in history(run)]
    assert losses[-1] < losses[0] / 2


def test_a_stopped_run_resumes_to_the_same_weights(run, data, tmp_path, monkeypatch):
    signal_at(monkeypatch, 7)
    with pytest.raises(SystemExit):
        pyg_hep.train_model(CONFIG, data, tmp_path, progress=False)
    model = pyg_hep.train_model(tmp_path / "config.yaml", data, tmp_path, resume=True)
    assert_close(model.state_dict(), pyg_hep.load_model(run).state_dict(), atol=0, rtol=0)


@pytest.mark.skipif(not find_spec("optuna"), reason="needs the sweep extra")
def test_a_sweep_picks_the_trial_with_the_least_loss(data, tmp_path):
    config = RunConfig(generator=CONFIG.generator, training=TRAINING)
    best = pyg_hep.sweep(config, data, tmp_path, trials=3, share=1, epochs=1, progress=False)
    winner = min((tmp_path / "trials").iterdir(), key=lambda own: last_metrics(own)["energy_loss"])
    assert best.generator.needle.width in (4, 6)
    assert best.generator == pyg_hep.load_model(winner).config


def test_a_saved_model_draws_the_same_showers_along_their_particles(run, tmp_path):
    model = pyg_hep.load_model(run)
    pyg_hep.save_model(model, tmp_path / "m.safetensors")
    loaded = pyg_hep.load_model(tmp_path / "m.safetensors")
    assert loaded.config.needle == NeedleConfig(width=8, depth=3)
    before, after = (each.generate(20, 17, 0, seed=1)["cell"] for each in (model, loaded))
    assert torch.equal(before.x, after.x)
    assert after.pos.numpy() == pytest.approx(np.array([[1200, 0, z] for z in EPIC.depths[:3]]))


def test_its_showers_are_written_and_scored(run, data, tmp_path):
    out = pyg_hep.generate(tmp_path / "needles.h5", run, like=data, seed=0)
    assert read(out)["cluster"][:, 3].tolist() == [3] * 60
    distance = pyg_hep.evaluate(data, out)["generators"]["needles"]["cell_emd"]["hits"]
    assert distance == pytest.approx(abs(read(data)["cluster"][:, 3] - 3).mean())


@needs_onnx
def test_it_exports_and_the_file_refuses_the_angles_that_generate_refuses(run, tmp_path):
    model = pyg_hep.load_model(run)
    half = torch.linspace(0, 10, 1024)
    model.particles.quantiles[2] = torch.cat([half - 180, half + 170])
    session = session_of(pyg_hep.export_onnx(tmp_path / "m.onnx", model))
    for phi in 167, 180, -167, 545:
        assert gives_torch_s_shower(session, model, random_inputs(session, 20, 17, phi))
        assert model.generate(20, 17, phi).num_graphs == 1
    for phi in 166, 0, -166, 360:
        with pytest.raises(Exception, match="within the training range"):
            session.run(None, random_inputs(session, 20, 17, phi))
        with pytest.raises(InputError, match="no phi from -170 up to 170"):
            model.generate(20, 17, phi)


@needs_onnx
@pytest.mark.slow
def test_the_manual_s_design_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/own_generator.md"
    exec("\n".join(snippets(page) + snippets(page, "py")), {})
    session = session_of(tmp_path / "pencil.onnx")
    inputs = random_inputs(session, 20, 17, 45)
    assert gives_torch_s_shower(session, pyg_hep.load_model("pencil_run"), inputs)


def test_its_file_is_refused_until_the_design_is_registered(run, monkeypatch):
    monkeypatch.delitem(DESIGNS._parts, "needle")
    with pytest.raises(InputError, match=r"needle: .*no such setting or design.* register_design"):
        pyg_hep.load_model(run)


def test_a_bad_setting_is_named_with_its_section():
    with pytest.raises(InputError, match=r"mine.yaml: generator.needle.widht: there is no such"):
        RunConfig.read({"generator": {"needle": {"widht": 3}}}, "mine.yaml")


def test_steps_are_refused(run):
    with pytest.raises(InputError, match="the design needle takes none"):
        pyg_hep.load_model(run).generate(20, steps=4)


def test_a_cell_off_the_grid_is_refused_and_not_taken_for_another():
    narrow = EPIC.model_copy(update={"shape": (30, 55, 55)})
    model = ShowerGenerator(GeneratorConfig(needle={}), narrow)
    model.particles.quantiles[1] = 17
    with pytest.raises(InputError, match=r"needle drew x indices from 39 to 39, .* 0 to 29"):
        model.generate(1, 17, 0)
