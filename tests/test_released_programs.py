"""What release 0.3.0 showed its users still runs, and its weights give what they gave.

`released/version_3` holds the Python blocks of its manual and its examples, unchanged.
"""

import runpy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep.io import readers
from tests.helpers import ROOT, python, read

RELEASE = ROOT / "tests/released/version_3"
WEIGHTS = {
    "nova-hpst": RELEASE / "trained/nova-hpst.safetensors",
    "hpst": RELEASE / "trained/hpst.safetensors",
    "hpst-paper": ROOT / "benchmarks/models/hpst-paper.safetensors",
    "gat": ROOT / "benchmarks/models/gat.safetensors",
    "epic-showers": "epic-showers",
    "epic-fpcd": "epic-fpcd",
}


def results(name, model):
    """`trained/weights.h5` holds what this gave under release 0.3.0."""
    if name.startswith("epic"):
        cells = model.generate([3.0, 20.0], seed=1)["cell"]
        return {"numbers": cells.x.log(), "choices": cells.pos}
    probability, prong = model.segment(
        pyg_hep.open_dataset(pyg_hep.sample_path("nova")).batch(range(4))
    )
    return {"numbers": probability, "choices": prong}


@pytest.mark.parametrize("name", WEIGHTS)
def test_its_weights_give_the_same_results(name):
    expected = read(RELEASE / "trained/weights.h5")
    found = results(name, pyg_hep.load_model(WEIGHTS[name]))
    assert np.array_equal(found["choices"], expected[f"{name} choices"])
    assert_close(found["numbers"], torch.from_numpy(expected[f"{name} numbers"]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * page.name.startswith("tutorials"))
        for page in sorted(RELEASE.glob("manual/*.py"))
    ],
    ids=lambda page: page.stem,
)
def test_its_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readers, "_registered", [])
    assert any(not name.startswith("__") for name in runpy.run_path(str(page)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "options", "printed"),
    [
        ("nova_segmentation", [], "segmentation accuracy"),
        ("calorimeter_showers", [], "strong AUC"),
        ("drop_in", ["--epochs", 1], "accuracy"),
    ],
)
def test_its_examples_run(example, options, printed, tmp_path):
    script = RELEASE / f"examples/{example}.py"
    assert printed in python(script, *options, cwd=tmp_path, check=True).stdout
