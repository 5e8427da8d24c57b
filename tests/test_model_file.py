import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import pyg_hep
from pyg_hep import InputError
from pyg_hep.models import Normalization, Segmenter, SegmenterConfig
from pyg_hep.pretrained import model_path
from tests.helpers import GENERATORS, ROOT, SEGMENTERS, small_generator


@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_comes_back_whole(name, tmp_path):
    scales = Normalization(value_scale=7, pos_mean=(3, 4), pos_std=(5, 6))
    model = Segmenter(SegmenterConfig(**SEGMENTERS[name]), classes=["µ", "e"], normalization=scales)
    pyg_hep.save_model(model, tmp_path / "m.safetensors")
    state = torch.get_rng_state()
    loaded = pyg_hep.load_model(tmp_path / "m.safetensors")
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.config, loaded.classes, loaded.normalization) == (
        model.config,
        ("µ", "e"),
        scales,
    )
    event = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))[0]
    assert_close(loaded(event), model(event), atol=0, rtol=0)


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_comes_back_whole(name, tmp_path):
    pyg_hep.save_model(model := small_generator(name), tmp_path / "m.safetensors")
    loaded = pyg_hep.load_model(tmp_path / "m.safetensors")
    assert (loaded.config, loaded.grid) == (model.config, model.grid)
    assert_close(*(own.generate([5, 50], seed=0).to_dict() for own in (loaded, model)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "5"}, "format version 5, but this release reads versions up to 4"),
        ({"format_version": None}, "not a pyg_hep model"),
        ({"classes": '["a"]'}, "weights do not fit its config"),
        (
            {"config": json.dumps({"class_path": "os.system"})},
            "config.class_path: there is no such",
        ),
        ({"views": "xz"}, "damaged"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, change, message):
    with safe_open(model_path("nova-hpst"), "pt") as file:
        metadata = {k: v for k, v in (file.metadata() | change).items() if v is not None}
    save_file(load_file(model_path("nova-hpst")), tmp_path / "m.safetensors", metadata)
    with pytest.raises(InputError, match=rf"m\.safetensors: .*{message}"):
        pyg_hep.load_model(tmp_path / "m.safetensors")


def test_a_pickle_or_a_truncated_file_is_refused(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickle")
    (tmp_path / "cut").write_bytes(model_path("nova-hpst").read_bytes()[:-9])
    for name in "pickle", "cut":
        with pytest.raises(InputError, match=f"{name}: not a model file, or a damaged one"):
            pyg_hep.load_model(tmp_path / name)


def test_bundled_files_stay_under_15_mb():
    for folder in "pyg_hep", "benchmarks":
        files = [p for p in (ROOT / folder).rglob("*") if p.suffix in (".h5", ".safetensors")]
        assert sum(path.stat().st_size for path in files) < 15e6
