import json

import numpy as np
import pytest
import torch

import pyg_hep
from pyg_hep.export.generator import GivenSampling
from pyg_hep.geometry import Cylinder, Layer
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation import Cells, Particles, ShowerDesign
from pyg_hep.models.generation.design import DESIGNS
from tests.helpers import GENERATORS, ROOT, needs_onnx, small_generator, snippets
from tests.models.toy_voxels import CALORIMETERS, small_voxels
from tests.test_export import session_of
from tests.workflows.test_species import toy_file, untrained

pytestmark = [needs_onnx, pytest.mark.slow]

EXPORTED = {"cell_by_cell": "epic-showers", "layered": "fpcd", "point_cloud": "fpcd-paper"}


class EveryVoxel(ShowerDesign):
    name = "every_voxel"
    gives_distinct_cells = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cell = torch.tensor(
            [
                (ring, sector, layer)
                for layer, shape in enumerate(self.output_grid.layer_shapes)
                for ring, sector in np.ndindex(*shape)
            ]
        )

    def losses(self, particles, condition, cells):
        return {}

    def sample(self, particles, condition, sampling):
        energy = particles.momentum[:, None] * sampling.uniform(len(self.cell))
        shower = torch.arange(len(energy))[:, None].expand_as(energy)
        return Cells(shower.flatten(), self.cell.repeat(len(energy), 1), energy.flatten())


def random_inputs(session, momentum, theta, phi):
    draw = {"uniform": torch.rand, "normal": torch.randn}
    particle = {"momentum": momentum, "theta": theta, "phi": phi}
    return {
        each.name: np.array([particle[each.name]], np.float32)
        if each.name in particle
        else draw[each.name](*each.shape).numpy()
        for each in session.get_inputs()
        if each.name != "pdg"
    }


@torch.no_grad()
def gives_torch_s_shower(session, model, inputs):
    """Torch's deposits go through the NumPy read-out of files, which the export does not use."""
    cell, pos, energy = session.run(None, inputs)
    assert np.array_equal(pos, model.grid.centres(cell))
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    particle = Particles(*(tensors.pop(name, torch.zeros(1)) for name in Particles._fields))
    pdg = tensors.pop("pdg", None)
    tables = {name: numbers[None] for name, numbers in tensors.items()}
    deposits = model.deposits(particle, GivenSampling(model.sampling_plan(), tables), pdg)
    shower, drawn, drawn_energy = deposits.numpy()
    rings, sectors = model.grid.layer_shapes[drawn[:, 2]].T
    drawn = np.column_stack([drawn[:, 0].clip(max=rings - 1), drawn[:, 1] % sectors, drawn[:, 2]])
    _, expected_cell, expected_energy = model.grid.read_out(shower, drawn, drawn_energy)
    return np.array_equal(cell, expected_cell) and np.allclose(energy, expected_energy, rtol=5e-3)


def test_every_traceable_design_is_tested_here():
    """`voxels` has a test of its own, on smaller calorimeters."""
    ours = {next(iter(config)) for config in GENERATORS.values()}
    assert {name for name in ours if DESIGNS[name].traceable} == EXPORTED.keys()


@pytest.mark.parametrize("name", [*EXPORTED.values(), "showers"])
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


def test_a_ragged_cylinder_takes_no_angles(tmp_path):
    model = pyg_hep.load_model(ROOT / "tests/released/version_4/cylinder.safetensors")
    assert model.grid.is_ragged
    session = session_of(pyg_hep.export_onnx(tmp_path / "m.onnx", model))
    assert [each.name for each in session.get_inputs()] == ["momentum", "uniform"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert Cylinder.model_validate_json(metadata["grid"]) == model.grid
    momenta = np.linspace(*json.loads(metadata["limits"])["momentum"], 10)
    inputs = [random_inputs(session, momentum, 0, 0) for momentum in momenta]
    assert sum(gives_torch_s_shower(session, model, each) for each in inputs) >= 9
    with pytest.raises(Exception, match="a momentum within the training range"):
        session.run(None, random_inputs(session, 2 * momenta[-1], 0, 0))


@pytest.mark.parametrize("name", ["tungsten-showers", "ragged", "boxes"])
def test_voxels_give_torch_s_shower_for_the_same_numbers(name, tmp_path):
    model = pyg_hep.load_model(name) if "-" in name else small_voxels(CALORIMETERS[name])
    session = session_of(pyg_hep.export_onnx(tmp_path / "m.onnx", model))
    angles = ["theta", "phi"] if name == "boxes" else []
    names = [each.name for each in session.get_inputs()]
    assert names == ["momentum", *angles, "uniform", "normal"]
    inputs = [random_inputs(session, momentum, 5, 40) for momentum in np.linspace(2, 9, 10)]
    assert sum(gives_torch_s_shower(session, model, each) for each in inputs) >= 8
    all_dark = inputs[0] | {"uniform": np.ones_like(inputs[0]["uniform"])}
    assert [each.shape for each in session.run(None, all_dark)] == [(0, 3), (0, 3), (0,)]


@pytest.mark.parametrize("name", ["showers", "fpcd-paper"])
def test_several_species_take_a_code_unless_one_is_chosen(name, tmp_path):
    model = untrained(name, toy_file(tmp_path / "mixed.h5", [211, 11] * 100)).eval()
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    both = session_of(pyg_hep.export_onnx(tmp_path / "both.onnx", model))
    ranges = json.loads(both.get_modelmeta().custom_metadata_map["species"])
    assert ranges["11"]["momentum"][1] < 5 < ranges["211"]["momentum"][1]
    for code, theta in (11, 0.5), (211, 3.5):
        calls = [random_inputs(both, 3, theta, 0) | {"pdg": np.array([code])} for _ in range(10)]
        assert sum(gives_torch_s_shower(both, model, inputs) for inputs in calls) >= 9
    for code in 11, 22:  # a pion's theta, and a species that it has not learned
        with pytest.raises(Exception, match="expected a learned pdg"):
            both.run(None, calls[0] | {"pdg": np.array([code])})
    if name == "showers":
        pions = session_of(pyg_hep.export_onnx(tmp_path / "one.onnx", model, particle="pi+"))
        for inputs in calls:
            expected = both.run(None, inputs)
            del inputs["pdg"]
            assert np.array_equal(pions.run(None, inputs)[0], expected[0])
    with pytest.raises(pyg_hep.InputError, match="but not gamma"):
        pyg_hep.export_onnx(tmp_path / "none.onnx", model, particle="gamma")


@pytest.mark.parametrize("alone", [True, False])
def test_distinct_cells_only_meet_the_threshold(alone, tmp_path, monkeypatch):
    monkeypatch.setattr(EveryVoxel, "traced_alone", alone)
    monkeypatch.setitem(DESIGNS._parts, EveryVoxel.name, EveryVoxel)
    layers = Layer(r_edges=(0, 1, 2, 3), sectors=4), Layer(r_edges=(0, 5), sectors=2)
    grid = Cylinder(layers=layers, threshold=0.5)
    model = ShowerGenerator(GeneratorConfig(every_voxel={}), grid)
    model.particles.quantiles[1:] = 0
    session = session_of(pyg_hep.export_onnx(tmp_path / "m.onnx", model))
    inputs = random_inputs(session, 1, 0, 0)
    assert gives_torch_s_shower(session, model, inputs)
    assert len(session.run(None, inputs)[0]) == (inputs["uniform"] >= 0.5).sum() > 0
    empty = session.run(None, inputs | {"uniform": 0 * inputs["uniform"]})
    assert [each.shape for each in empty] == [(0, 3), (0, 3), (0,)]
