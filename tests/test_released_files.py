"""Files saved by a release must open whole, and mean the same, in every later one.

`python -m tests.test_released_files tests/released/version_N` stores those of a new format.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_hep
from benchmarks import layouts
from pyg_hep.models import Segmenter, SegmenterConfig
from pyg_hep.train import RunConfig, last_metrics, load_config
from tests.helpers import (
    GENERATORS,
    SEGMENTERS,
    read,
    sample_columns,
    separate_tracks,
    small_generator,
    write,
)
from tests.io.toys import RAGGED, needs_tables, random_hits, rows_of
from tests.train.runs import signal_at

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


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_a_stopped_run_goes_on_to_the_weights_that_it_reached(folder, tmp_path):
    shutil.copytree(folder / "run", out := tmp_path / "run")
    model = pyg_hep.train_model(out / "config.yaml", folder / "converted.h5", out, resume=True)
    expected = pyg_hep.load_model(folder / "finished").state_dict()
    assert_close(model.state_dict(), expected, atol=1e-3, rtol=0)
    assert last_metrics(out)["steps"] == last_metrics(folder / "finished")["steps"] == 3


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", ["converted.h5", pytest.param("hits.parquet", marks=needs_tables)])
def test_converted_files_open_whole(folder, name):
    events = pyg_hep.open_dataset(folder / name)
    assert np.array_equal(rows_of(events), read(folder / "outputs.h5")["converted"])
    assert (events.views, events.classes[-1], int(events[2].evt)) == (("u", "v", "y"), "other", 2)


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_a_cylinder_opens_without_its_xml(folder):
    showers = pyg_hep.open_dataset(folder / "cylinder.h5")
    assert showers.geometry == pyg_hep.load_model(folder / "cylinder.safetensors").grid
    np.testing.assert_allclose(
        torch.cat([showers[0]["cell"].pos, showers[0]["cell"].x.log()], 1).sort(0).values,
        np.sort(read(folder / "outputs.h5")["cylinder"], axis=0),
        atol=1e-4,
    )


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_scores_keep_their_names_and_meanings(folder):
    stored = json.loads((folder / "scores/metrics.json").read_text())
    found = pyg_hep.evaluate(folder / "converted.h5", folder / "converted_predictions.h5")
    assert stored.pop("format_version") == 1
    numbers = {name: value for name, value in stored.items() if isinstance(value, int | float)}
    assert {name: found[name] for name in numbers} == pytest.approx(numbers)
    assert found["confusion_matrix"] == stored["confusion_matrix"]


@pytest.mark.skipif(not find_spec("optuna"), reason="needs the sweep extra")
@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_a_search_is_found_as_it_was_left(folder, tmp_path):
    shutil.copytree(folder / "search", out := tmp_path / "search")
    best = pyg_hep.sweep(
        folder / "run/config.yaml", folder / "converted.h5", out, trials=1, share=1
    )
    assert (best, (out / "trials").exists()) == (load_config(folder / "search/best.yaml"), False)


def test_a_trained_hpst_of_release_0_3_gives_its_results_on_ordinary_and_sliced_events():
    folder = Path(__file__).parent / "released/version_3/trained"
    model, expected = pyg_hep.load_model(folder / "hpst.safetensors"), read(folder / "results.h5")
    ordinary = pyg_hep.open_dataset(pyg_hep.sample_path("nova")).batch(range(5))
    for name, events in ("ordinary", ordinary), ("crowded", separate_tracks(40)):
        probability, prong = model.segment(events)
        assert_close(probability.numpy(), expected[f"{name}_probability"], atol=1e-4, rtol=0)
        assert np.array_equal(prong, expected[f"{name}_prong"])


def store_runs(folder):
    """Returns a generator on a cylinder, and the hits of the converted files."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        numl = layouts.hdf5(Path(scratch, "a.h5"), layouts.numl(random_hits(0, 3, 4)))
        pyg_hep.convert(numl, "converted.h5", "nova-sparse")
        pyg_hep.convert(numl, "hits.parquet", "parquet")
        design = {"gat": {"width": 4, "layers": 1}, "prong_channels": 2}
        config = RunConfig(segmenter=design, training={"steps": 3})
        pyg_hep.train_model(config, "converted.h5", "finished")
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SystemExit):
            signal_at(patch, 2)
            pyg_hep.train_model(config, "converted.h5", "run")
        pyg_hep.sweep(config, "converted.h5", "search", trials=1, share=1)
        pyg_hep.predict("converted.h5", "converted_predictions.h5", "finished")
        pyg_hep.evaluate("converted.h5", "converted_predictions.h5", "scores")
        shutil.rmtree("search/trials")
        for figure in list(Path().rglob("*.png")):
            figure.unlink()
        showers = layouts.hdf5(Path(scratch, "b.h5"), layouts.calo_challenge(RAGGED, 20))
        showers = pyg_hep.open_dataset(
            showers, binning=layouts.binning_xml(Path(scratch, "b"), RAGGED)
        )
        config = RunConfig(generator={"cell_by_cell": {"width": 4, "summed_channels": 2}})
        model = pyg_hep.train_model(config, showers, Path(scratch, "run"), steps=3)
        return model, rows_of(pyg_hep.open_dataset(numl))


def store(folder):
    torch.manual_seed(0)
    folder.mkdir(parents=True)
    events = write(folder / "events.h5", sample_columns("nova", 1))
    narrow = {"hit_width": 8, "voxel_width": 8, "region_width": 8, "region_heads": 2}
    configs = SEGMENTERS | {
        "hpst": SEGMENTERS["hpst"] | {"hybrid": SEGMENTERS["hpst"]["hybrid"] | narrow}
    }
    models = {name: Segmenter(SegmenterConfig(**config)) for name, config in configs.items()}
    for parameter in (p for model in models.values() for p in model.parameters()):
        parameter.data += 0.05 * torch.randn_like(parameter)
    models |= {name: small_generator(name) for name in GENERATORS}
    models["cylinder"], converted = store_runs(folder)
    for name, model in models.items():
        pyg_hep.save_model(model, folder / f"{name}.safetensors")
    for name in "fpcd", "caloscore", "cylinder":
        pyg_hep.generate(folder / f"{name}.h5", models[name], momentum=3, events=1, seed=1)
    scores = pyg_hep.evaluate(events, pyg_hep.predict(events, Path(folder, "predictions.h5")))
    found = {name: outputs(model, folder).numpy() for name, model in models.items()}
    found["converted"] = converted
    write(folder / "outputs.h5", found | {"accuracy": [scores["segmentation_accuracy"]]})


if __name__ == "__main__":
    store(Path(sys.argv[1]))
