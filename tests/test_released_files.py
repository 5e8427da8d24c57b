"""Files saved by a release must open whole, and mean the same, in every later one.

`python -m tests.test_released_files tests/released/version_N` stores those of a new format.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from pyg_hep.models import Segmenter, SegmenterConfig
from tests.helpers import GENERATORS, SEGMENTERS, read, sample_columns, small_generator, write

FOLDERS = sorted(Path(__file__).parent.glob("released/version_*"))
MODELS = sorted(path for folder in FOLDERS for path in folder.glob("*.safetensors"))


def outputs(model, folder):
    if isinstance(model, Segmenter):
        with torch.no_grad():
            return torch.cat(model(pyg_hep.open_dataset(folder / "events.h5")[0]), dim=1)
    cells = model.generate(3, seed=1)["cell"]
    return torch.cat([cells.pos, cells.x.log()], dim=1)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_model_gives_the_outputs_that_it_gave(path):
    folder, name = path.parent, path.stem
    found = outputs(pyg_hep.load_model(folder / f"{name}.safetensors"), folder)
    assert_close(found.numpy(), read(folder / "outputs.h5")[name], atol=2e-3, rtol=0)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_predictions_and_showers_open_whole(folder):
    expected = read(folder / "outputs.h5")
    scores = pyg_hep.evaluate(folder / "events.h5", folder / "predictions.h5")
    assert scores["segmentation_accuracy"] == expected["accuracy"][0]
    for name in "fpcd", "caloscore":
        cells = pyg_hep.open_dataset(folder / f"{name}.h5")[0]["cell"]
        np.testing.assert_allclose(
            torch.cat([cells.pos, cells.x.log()], 1), expected[name], rtol=1e-5
        )


def store(folder):
    torch.manual_seed(0)
    folder.mkdir(parents=True)
    events = write(folder / "events.h5", sample_columns("nova", 1))
    narrow = {"hit_width": 8, "voxel_width": 8, "voxel_heads": 2, "set_blocks": 1}
    configs = SEGMENTERS | {
        "hpst": SEGMENTERS["hpst"] | {"hybrid": SEGMENTERS["hpst"]["hybrid"] | narrow}
    }
    models = {name: Segmenter(SegmenterConfig(**config)) for name, config in configs.items()}
    for parameter in (p for model in models.values() for p in model.parameters()):
        parameter.data += 0.05 * torch.randn_like(parameter)
    models |= {name: small_generator(name) for name in GENERATORS}
    for name, model in models.items():
        pyg_hep.save_model(model, folder / f"{name}.safetensors")
    for name in "fpcd", "caloscore":
        pyg_hep.generate(folder / f"{name}.h5", models[name], momentum=3, events=1, seed=1)
    scores = pyg_hep.evaluate(events, pyg_hep.predict(events, Path(folder, "predictions.h5")))
    found = {name: outputs(model, folder).numpy() for name, model in models.items()}
    write(folder / "outputs.h5", found | {"accuracy": [scores["segmentation_accuracy"]]})


if __name__ == "__main__":
    store(Path(sys.argv[1]))
