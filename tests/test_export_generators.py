import numpy as np
import pytest
import torch

import pyg_hep
from pyg_hep.export.generator import GivenSampling
from pyg_hep.models.generation import Particles
from pyg_hep.models.generation.design import DESIGNS
from tests.helpers import GENERATORS, ROOT, needs_onnx, small_generator, snippets
from tests.test_export import session_of

pytestmark = [needs_onnx, pytest.mark.slow]

EXPORTED = {"cell_by_cell": "epic-showers", "layered": "fpcd", "point_cloud": "fpcd-paper"}


def random_inputs(session, momentum, theta, phi):
    draw = {"uniform": torch.rand, "normal": torch.randn}
    numbers = {each.name: draw[each.name](*each.shape) for each in session.get_inputs()[3:]}
    particle = Particles(*torch.tensor([[momentum], [theta], [phi]]).float())
    return {name: values.numpy() for name, values in (particle._asdict() | numbers).items()}


@torch.no_grad()
def gives_torch_s_shower(session, model, inputs):
    """Torch's deposits go through the NumPy read-out of files, which the export does not use."""
    cell, pos, energy = session.run(None, inputs)
    assert np.array_equal(pos, model.grid.centres(cell))
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    particle = Particles(*(tensors.pop(name) for name in Particles._fields))
    tables = {name: numbers[None] for name, numbers in tensors.items()}
    deposits = model.deposits(particle, GivenSampling(model.sampling_plan(), tables))
    _, expected_cell, expected_energy = model.grid.read_out(*deposits.numpy())
    return np.array_equal(cell, expected_cell) and np.allclose(energy, expected_energy, rtol=5e-3)


def test_every_traceable_design_is_tested_here():
    ours = {next(iter(config)) for config in GENERATORS.values()}
    assert {name for name in ours if DESIGNS[name].traceable} == EXPORTED.keys()


@pytest.mark.parametrize("name", EXPORTED.values())
def test_a_generator_gives_torch_s_shower_for_the_same_numbers(name, tmp_path, monkeypatch):
    model = pyg_hep.load_model(name) if name == "epic-showers" else small_generator(name)
    session = session_of(pyg_hep.export_onnx(tmp_path / "showers.onnx", model))
    same = 0
    for momentum in np.geomspace(1.1, 100, 20):
        inputs = random_inputs(session, momentum, 17, momentum * 50)
        same += gives_torch_s_shower(session, model, inputs)
    assert same >= 18  # rounding may tip a draw
    for key, value in ("momentum", 200), ("theta", 5), ("phi", np.nan), ("phi", np.inf):
        with pytest.raises(Exception, match="within the training range"):
            session.run(None, inputs | {key: np.array([value], np.float32)})
    for kind in inputs.keys() - set(Particles._fields):
        for value in {"uniform": (np.nan, -0.1, 1.5), "normal": (np.nan, np.inf)}[kind]:
            wrong = inputs[kind].copy()
            wrong[-1] = value
            with pytest.raises(Exception, match="uniform numbers from 0 to 1, and finite normal"):
                session.run(None, inputs | {kind: wrong})
    if name == "epic-showers":
        ended_at_once = inputs | {"uniform": 0 * inputs["uniform"]}
        assert [each.shape for each in session.run(None, ended_at_once)] == [(0, 3), (0, 3), (0,)]
        monkeypatch.chdir(tmp_path)
        exec(snippets(ROOT / "docs/export.md", "py")[1], {})


def test_an_image_model_is_refused_and_leaves_nothing(tmp_path):
    with pytest.raises(pyg_hep.InputError, match="the design caloscore cannot be exported"):
        pyg_hep.export_onnx(tmp_path / "m.onnx", small_generator("caloscore"))
    assert not list(tmp_path.iterdir())


def test_a_cylinder_is_refused(tmp_path):
    cylinder = ROOT / "tests/released/version_4/cylinder.safetensors"
    with pytest.raises(pyg_hep.InputError, match="only a grid of boxes is exported"):
        pyg_hep.export_onnx(tmp_path / "m.onnx", cylinder)
