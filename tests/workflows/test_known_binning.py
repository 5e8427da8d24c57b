"""A CaloChallenge file needs no XML where a model, or another file, has its binning."""

import numpy as np
import pytest

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.cli import main
from pyg_hep.pretrained import bundled, model_file
from pyg_hep.train import RunConfig, load_config
from tests.helpers import read, write
from tests.io.toys import RAGGED

THRESHOLD = 2e-6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds the bare file `a.h5`, its XML, and a run with a threshold of its own."""
    folder = tmp_path_factory.mktemp("binning")
    showers = layouts.hdf5(folder / "a.h5", layouts.calo_challenge(RAGGED, 20))
    xml = layouts.binning_xml(folder / "a.xml", RAGGED)
    config = RunConfig(generator={"cell_by_cell": {"width": 4, "summed_channels": 2}})
    data = pyg_hep.open_dataset(showers, binning=xml, threshold=THRESHOLD)
    pyg_hep.train_model(config, data, folder / "run", steps=1)
    return folder


def test_generate_show_and_evaluate(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    grid = pyg_hep.load_model("run").grid
    out = tmp_path / "g.h5"
    for options in [], ["--binning", "a.xml"]:
        assert main([*f"generate --like a.h5 --model run --out {out}".split(), *options]) == 0
        assert pyg_hep.open_dataset(out).geometry == grid
    np.testing.assert_allclose(
        read(out)["incident_energies"], read("a.h5")["incident_energies"], rtol=1e-6
    )
    assert main(f"generate --like a.h5 --model run --out {out} --threshold 1e-3".split()) == 1
    assert len(pyg_hep.show("a.h5", model="run").subfigs) == 2

    told = pyg_hep.open_dataset("a.h5", binning="a.xml", threshold=THRESHOLD)
    assert pyg_hep.evaluate("a.h5", out) == pyg_hep.evaluate(told, out)
    pyg_hep.convert(told, tmp_path / "stored.h5", "calochallenge")
    distances = pyg_hep.evaluate(tmp_path / "stored.h5", "a.h5")["generators"]["a"]["cell_emd"]
    assert distances == pytest.approx(dict.fromkeys(distances, 0), abs=1e-6)
    with pytest.raises(InputError, match=r"a.h5: has .* voxels a shower, and needs the XML"):
        pyg_hep.evaluate("a.h5", write(tmp_path / "bare.h5", read(out)))


def test_fine_tuning_records_the_binning_that_it_took(folder, tmp_path):
    out = tmp_path / "tuned"
    command = f"train showers --data {folder}/a.h5 --init {folder}/run --out {out} --steps 1"
    assert main(command.split()) == 0
    grid = pyg_hep.load_model(folder / "run").grid
    assert pyg_hep.load_model(out).grid == load_config(out / "config.yaml").data.binning == grid
    assert main(f"train showers --data {folder}/a.h5 --out {out} --resume".split()) == 0


def test_the_calorimeter_chooses_the_bundled_generator(folder, tmp_path, monkeypatch):
    showers, out = folder / "a.h5", tmp_path / "g.h5"
    with pytest.raises(InputError, match=r"a.h5: .* a shower, but epic-showers has .* --model"):
        pyg_hep.generate(out, like=showers)
    with pytest.raises(InputError, match=r"a.h5: .* a shower, but the model's grid has 55 x 55"):
        pyg_hep.generate(out, "epic-fpcd", like=showers)
    models = bundled.bundled_models() | {"toy-showers": folder / "run/model.safetensors"}
    for module in bundled, model_file:
        monkeypatch.setattr(module, "bundled_models", lambda: models)
    by_default = read(pyg_hep.generate(out, like=showers, seed=0))
    np.testing.assert_equal(
        by_default, read(pyg_hep.generate(out, folder / "run", like=showers, seed=0))
    )
