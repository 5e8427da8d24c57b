"""Further numbers for each hit, and the truth of whole events, through every layout."""

import h5py
import numpy as np
import pytest
from torch.testing import assert_close

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.train import RunConfig
from tests.helpers import SEGMENTERS, read
from tests.io.toys import needs_tables, random_hits

ARGON = pyg_hep.sample_path("argon")


@pytest.fixture
def table():
    columns = layouts.hit_table(random_hits(0, 2, 12))
    rows = np.arange(len(columns["event"]), dtype=float)
    return columns | {"Time": 10 * rows, "RMS": rows / 4}


def test_numl_gives_rms_and_any_other_column():
    with h5py.File(ARGON) as file:
        rms, wire = (file[f"hit_table/{name}"][:, 0] for name in ("rms", "local_wire"))
    events = pyg_hep.open_dataset(ARGON)
    assert events.features == ("rms",)
    assert np.array_equal(events.columns(range(len(events))).hits["rms"], rms)
    first = pyg_hep.open_dataset(ARGON, features=["local_wire"])[0]["u"]
    assert np.array_equal(first.local_wire, wire[first.hit_id])
    with pytest.raises(InputError, match=r"argon\.h5: --features needs each hit's width"):
        pyg_hep.open_dataset(ARGON, features=["width"])


def test_a_model_names_its_features_and_finds_them_in_a_file(table, tmp_path):
    design = SEGMENTERS["hpst"] | {"features": ["time", "rms"], "pixel": [2, 1]}
    config = RunConfig(segmenter=design, training={"steps": 2})
    pyg_hep.train_model(config, table, tmp_path / "run")
    model = pyg_hep.load_model(tmp_path / "run")
    assert (model.features, model.normalization.pixel) == (("time", "rms"), (2, 1))
    assert model.normalization.features["time"] == pytest.approx(
        (table["Time"].mean(), table["Time"].std())
    )
    plain, later = (
        read(pyg_hep.predict(data, tmp_path / "p.h5", model))["class_probability"]
        for data in (table, table | {"Time": table["Time"] + 500})
    )
    assert np.abs(plain - later).max() > 1e-3
    del table["Time"]
    with pytest.raises(InputError, match="needs each hit's time, but the file has none"):
        pyg_hep.predict(table, tmp_path / "p.h5", model)
    with pytest.raises(InputError, match="needs a number time for each hit"):
        model(pyg_hep.open_dataset(table)[0])


def test_a_feature_that_is_no_number_is_refused(table):
    table["RMS"][3] = np.inf
    with pytest.raises(InputError, match="event 0 has a NaN or infinite rms"):
        pyg_hep.info(table)


@pytest.mark.parametrize(
    "to", ["nova-sparse", *(pytest.param(name, marks=needs_tables) for name in ("csv", "parquet"))]
)
def test_features_survive_conversion(table, tmp_path, to):
    before = pyg_hep.open_dataset(table, features=["time", "rms"])
    pyg_hep.convert(before, tmp_path / "b", to)
    after = pyg_hep.open_dataset(tmp_path / "b", features=["time", "rms"])
    for name in "time", "rms":
        assert_close(*(data.columns(range(12)).hits[name] for data in (after, before)))


def test_event_truth_survives_conversion_and_mixes_with_files_that_have_none(tmp_path):
    pyg_hep.convert(ARGON, with_truth := tmp_path / "a.h5", "nova-sparse", allow_loss=True)
    pyg_hep.convert(ARGON, without := tmp_path / "b.h5", "nova-sparse", allow_loss=True)
    with h5py.File(without, "r+") as file:
        del file["event_truth"]
    original, both = pyg_hep.open_dataset(ARGON), pyg_hep.open_dataset([without, with_truth])
    found = both.columns([0, len(original)]).events
    for name in "vertex", "event_class", "energy":
        assert np.array_equal(found[name][1:], original.columns([0]).events[name])
    assert (np.isnan(found["vertex"][0]).all(), found["event_class"][0]) == (True, -1)
