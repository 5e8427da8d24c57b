"""Ordinary files open, and nothing in them is dropped, merged or guessed."""

import gzip
import tomllib
from configparser import ConfigParser
from importlib import metadata

import numpy as np
import pytest

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError, errors
from pyg_hep.train import load_config
from tests.helpers import ROOT
from tests.io.toys import needs_tables, random_cells

HEADER = "event,view,plane,cell,value,label\n"


def csv(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "a.csv"


@needs_tables
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,0,1,1,5,a\n#N/A,0,2,2,6,a\n", "numbers in event, but it has '#N/A'"),
        (HEADER + "#REF!,0,2,2,6,a\n1,0,1,1,5,a\n", "numbers in event, but it has '#REF!'"),
        ("event;view;plane;cell;value\n1;0;1;1;1.500\n1;0;2;1;20\n", "1.500 could be a decimal or"),
        (HEADER + "1,,1,1,5,a\n1,,2,2,6,a\n", "view has a NaN or a blank"),
        ("event,x,y,z,energy\n1,1,1,1,\n1,2,2,2,\n", "energy has a NaN or a blank"),
        (HEADER + "1,0,1700000000,1,5,a\n1,0,1700000003,1,5,a\n", "too close for float32"),
        (HEADER + "1,0,1.00000001,1,5,a\n1,0,1.00000003,1,5,a\n", "too close for float32"),
        (HEADER + "id,name,cm,cm,adc,name\n1,0,1,1,5,a\n", "a row of units .* delete that row"),
        ((HEADER + "1,0,1,1,5,a\n").encode("utf-16"), "is UTF-16 text; save it as UTF-8"),
        (gzip.compress(HEADER.encode()), "compressed with gzip; unpack it"),
    ],
    ids=range(10),
)
def test_a_table_that_would_be_misread_is_refused_by_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.csv: .*{message}"):
        pyg_hep.info(csv(tmp_path, text))


@needs_tables
def test_what_is_not_ambiguous_still_opens(tmp_path):
    text = "# a, b\nevent;view;plane;cell;value\n1;0;1;1;1.500\n#note\n# 1;0;3;1;9\n1;0;2;1;0.25\n"
    assert pyg_hep.open_dataset(csv(tmp_path, text))[0]["xz"].x.tolist() == [[1.5], [0.25]]
    text = "event,x,y,z,energy\n1,0.1,5,3800.000000001,1\n1,0.10000000001,9,3800.000000002,1\n"
    assert pyg_hep.info(csv(tmp_path, text))["hits"] == 2


@needs_tables
def test_labels_that_differ_in_a_byte_of_another_encoding_stay_apart(tmp_path):
    rows = "".join(f"1,0,{n},1,5,pi{mark}\n" for n, mark in enumerate("±°²"))
    counts = pyg_hep.info(csv(tmp_path, (HEADER + rows).encode("cp1252")))["hits_by_class"]
    assert sorted(counts.values()) == [0, 1, 1, 1]


@needs_tables
def test_a_label_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    labels = ["'=x", "+a", "=1+1", "@b", "it's"]
    table = dict.fromkeys(("event", "view", "cell", "value"), np.ones(5, int))
    pyg_hep.convert(table | {"plane": range(5), "label": labels}, tmp_path / "a.csv", "csv")
    fields = [line.split(",")[-1].strip('"') for line in (tmp_path / "a.csv").read_text().split()]
    assert not any(field.startswith(tuple("=+@")) for field in fields)
    events = pyg_hep.open_dataset(tmp_path / "a.csv")
    assert [events.classes[y] for y in events[0]["yz"].y] == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {seed: 1}\ntraining: {epochs: 2}", "training is given again in line 3"),
        ("training: {seed: 1, seed: 2}", "seed is given again"),
        ("training: {seed: 2025-02-30}", "training.seed: input should be a valid integer"),
    ],
)
def test_a_config_loses_nothing(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(f"segmenter: {{gat: {{}}}}\n{text}")
    with pytest.raises(InputError, match=rf"c\.yaml: .*{message}"):
        load_config(tmp_path / "c.yaml")


def test_settings_that_a_config_leaves_out_are_today_s_design(tmp_path):
    (tmp_path / "c.yaml").write_text("segmenter: {hybrid: {set_blocks: 4}}")
    best, found = load_config("hpst").segmenter, load_config(tmp_path / "c.yaml").segmenter
    assert found == best.model_copy(
        update={"hybrid": best.hybrid.model_copy(update={"set_blocks": 4})}
    )


@pytest.mark.parametrize(
    ("layers", "rings", "sectors", "cut"),
    [
        (45, 9, 16, 15.15e-6),
        (45, 18, 50, 15.15e-6),
        (23, 4, 4, 1e-3),
        (41, 13, 1, 1e-3),
        (2, 2, 2, 1e-6),
    ],
)
def test_the_challenge_s_data_sets_get_its_own_cuts(tmp_path, layers, rings, sectors, cut):
    edges = ",".join(map(str, range(rings + 1)))
    layer = f'<Layer r_edges="{edges}" n_bin_alpha="{sectors}"/>'
    (tmp_path / "b.xml").write_text(f'<Bins><Bin pid="11">{layer * layers}</Bin></Bins>')
    columns = {
        "showers": np.ones((1, layers * rings * sectors)),
        "incident_energies": np.ones((1, 1)),
    }
    path = layouts.hdf5(tmp_path / "a.h5", columns)
    assert pyg_hep.open_dataset(path, binning=tmp_path / "b.xml").geometry.threshold == cut


def test_steps_with_no_cell_are_points(tmp_path):
    steps = layouts.step2point(*random_cells(0))
    del steps["steps/cell_id"]
    showers = pyg_hep.open_dataset(layouts.hdf5(tmp_path / "a.h5", steps))
    hits = showers.columns(range(len(showers))).hits
    np.testing.assert_allclose(hits["pos"], steps["steps/position"], rtol=1e-6)
    np.testing.assert_allclose(hits["x"][:, 0], steps["steps/energy"])


def test_images_with_only_a_momentum_open(tmp_path):
    images = layouts.epic_images(*random_cells(0, 8))
    momentum = next(images.pop(n) for n in ("cluster", "truth_features") if n in images)[:, :1]
    path = layouts.hdf5(tmp_path / "a.h5", images | {"truth_features": momentum})
    assert pyg_hep.info(path)["momentum_gev"]["max"] == pytest.approx(momentum.max())
    assert "GeV" in pyg_hep.show(path).subfigs[0].get_suptitle()
    assert pyg_hep.evaluate(path, path)["generators"]["a"]["voxel_emd"]["energy_gev"] == 0
    with pytest.raises(InputError, match="needs its angle"):
        pyg_hep.generate(tmp_path / "g.h5", like=path)


def test_every_extra_is_installable_and_its_message_names_real_packages(monkeypatch):
    (setup := ConfigParser()).read(ROOT / "setup.cfg")
    assert "project" not in tomllib.loads((ROOT / "pyproject.toml").read_text())
    offered = metadata.metadata("pyg_hep").get_all("Provides-Extra")
    assert sorted(offered) == sorted(setup["options.extras_require"])
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"the edm4hep extra: pip install 'uproot>=[\d.]+'$"):
        errors.require_extra("edm4hep", "reading", "uproot")


@needs_tables
@pytest.mark.parametrize(
    ("last_row", "message", "options"),
    [
        ("1,top.,0,1,5,mu", "both 'top' and 'top.' as a view", {"views": ["top", "side", "top."]}),
        ("1,tpo,0,1,5,mu", "view 'tpo' in only 1 of 301", {"views": ["top", "side", "tpo"]}),
        ("1,top,0,1,5,mu.", "both 'mu' and 'mu.' as a label", {"classes": ["mu", "mu."]}),
    ],
)
def test_a_mistyped_word_is_no_new_view_or_class(tmp_path, last_row, message, options):
    rows = "".join(f"1,{view},{n},2,5,mu\n" for view in ("top", "side") for n in range(150))
    path = csv(tmp_path, HEADER + rows + last_row)
    with pytest.raises(InputError, match=f"{message}.*--{next(iter(options))}"):
        pyg_hep.info(path)
    assert pyg_hep.info(pyg_hep.open_dataset(path, **options))["hits"] == 301


@needs_tables
@pytest.mark.parametrize("layout", ["csv", "parquet"])
def test_a_table_keeps_the_truth_of_whole_events(tmp_path, layout):
    source = pyg_hep.open_dataset(pyg_hep.sample_path("argon"), views=["u", "a", "Z"])[:4]
    pyg_hep.convert(source, path := tmp_path / f"a.{layout}", layout)
    table = pyg_hep.open_dataset(path)
    before, after = (data.columns(range(4)).events for data in (source, table))
    order = [[view.casefold() for view in table.views].index(view) for view in "uaz"]
    assert np.array_equal(after["vertex"][:, order], before["vertex"])
    assert np.array_equal(after["event_class"], before["event_class"])
    assert np.array_equal(after["energy"], before["energy"])


@needs_tables
def test_a_table_may_hold_part_of_the_event_truth(tmp_path):
    header = "event,view,plane,cell,value,True_Event_Class,true_vertex_yz_cell\n"
    events = pyg_hep.open_dataset(csv(tmp_path, header + "1,xz,1,1,5,NC,\n2,yz,1,1,5,,7.5\n"))
    found = events.columns([0, 1]).events
    assert found["event_class"].tolist() == [2, -1]
    assert np.nan_to_num(found["vertex"]).reshape(2, 4).tolist() == [[0] * 4, [0, 0, 0, 7.5]]
    assert np.isnan(found["energy"]).all()
    for rows, message in [
        ("1,xz,1,1,5,qe,1\n", "expected cc_nue, cc_numu, nc or a blank"),
        ("1,xz,1,1,5,nc,1\n1,xz,2,1,5,nc,2\n", "rows of event 1 differ in their event truth"),
    ]:
        with pytest.raises(InputError, match=message):
            pyg_hep.info(csv(tmp_path, header + rows))


def test_a_rare_view_of_another_detector_is_a_slip():
    table = dict.fromkeys(("event", "cell", "value"), np.ones(401, int)) | {"plane": range(401)}
    with pytest.raises(InputError, match="view 'y' in only 1 of 401"):
        pyg_hep.info(table | {"view": ["xz", "yz"] * 200 + ["y"]})


def test_event_truth_is_found_and_named_like_other_columns():
    table = dict.fromkeys(("event", "plane", "cell", "value"), np.ones(1, int)) | {"view": ["a-b"]}
    table |= {"True Event Class": [2], "Enu": [1.5], "true vertex a-b plane": [4.0]}
    found = pyg_hep.open_dataset(table, columns={"true_event_energy": "Enu"})[0]
    assert (found.event_class, found.energy, found.vertex[0, 0, 0]) == (2, 1.5, 4)
