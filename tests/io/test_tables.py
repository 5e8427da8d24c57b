import numpy as np
import pytest

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.io.formats.tables import arrow_files, hit_table
from tests.io.toys import expected_hits, needs_tables, random_hits, rows_of

pytestmark = needs_tables
CLEAN = """event,view,plane,cell,value,label,prong
16777217,xz,3,4,1.5,muon,0
16777217,yz,3,9,20.25,,
4,,,,,,
16777216,yz,7,1,2,photon,3
"""
ROWS = [[0, 0, 3, 4, 1.5, 1, 0], [0, 1, 3, 9, 20.25, -1, -1], [2, 1, 7, 1, 2, 4, 3]]


def opened(folder, text, **options):
    (folder / "hits.csv").write_bytes(text.encode())
    return pyg_hep.open_dataset(folder / "hits.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.upper(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
        "Run 12, café, 2 views\n\n" + CLEAN,
        "Hits of run 12,,,,,,\n" + CLEAN + "# the end\n",
        "# " + CLEAN,
        CLEAN.replace("prong\n", 'prong\n# a,"b\n#4,xz,1,1,1,muon,0\n  ,  ,  ,  ,  ,  ,  \n'),
        CLEAN.replace("\n", ",\n").replace("prong,", "prong"),
        CLEAN.replace("20.25,,", "20.25,  ,"),
        CLEAN.replace("xz", '"xz"').replace("1.5", '"15e-1"').replace(",0\n", ",0.0\n"),
        CLEAN.replace("\n", ",\n"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
        CLEAN.replace("xz", "0").replace("yz", "1").replace("event", "Event ID"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    events = opened(tmp_path, text)
    assert rows_of(events).tolist() == ROWS
    assert [int(event.event_id) for event in events] == [2**24 + 1, 4, 2**24]


def test_columns_aligned_with_spaces(tmp_path):
    events = opened(
        tmp_path, " event  view plane cell value\n  1  0  2  3  4.5 \n  1  1  2  3  6\n"
    )
    assert rows_of(events).tolist() == [[0, 0, 2, 3, 4.5], [0, 1, 2, 3, 6]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("value", "q", "no column for value; its columns are event, view, plane, cell, q, label"),
        ("label", "Value", "value and Value could each be the value"),
        ("1.5", "lots", "expected numbers in value, but it has 'lots'"),
        ("1.5", '"1,500"', "expected numbers in value, but it has '1,500'"),
        ("1.5", "", "value has a NaN or a blank"),
        ("1.5", "inf", "event 16777217 has a NaN or infinite value"),
        (",xz,", ",,", "view has a NaN or a blank"),
        ("16777216", "", "event has a NaN or a blank"),
        ("16777216", "2.5", "event has numbers that are not whole"),
        ("16777216", "16777217", "event 16777217 are not in consecutive rows"),
        (",photon,3\n", "", "expected 7 fields.*'16777216,yz,7,1,2' has 5"),
        ("muon,0", 'muon,"0', "a quote is not closed in the row '16777217,xz"),
        (",3\n", ",-4\n", "a prong number out of range"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=rf"hits\.csv: .*{cause}"):
        pyg_hep.info(opened(tmp_path, CLEAN.replace(old, new)))


def test_a_mapping_and_classes(tmp_path):
    text = "run,Evt,plane,wire,t,Q,pdg\n1,5,2,10,0.5,3,13\n1,5,0,11,1.5,4,11\n2,5,1,12,2,5,22\n"
    mapping = {"view": "plane", "plane": "t", "value": "q", "label": "pdg"}
    events = opened(tmp_path, text, columns=mapping)
    assert (events.views, events.classes) == (("u", "v", "y"), ("11", "13", "22"))
    assert [(int(e.run), int(e.event_id)) for e in events] == [(1, 5), (2, 5)]
    events = opened(tmp_path, text, columns=mapping, classes={"track": 13, "shower": [11, 22]})
    assert rows_of(events).tolist() == [
        [0, 2, 0.5, 10, 3, 0],
        [0, 0, 1.5, 11, 4, 1],
        [1, 1, 2, 12, 5, 1],
    ]
    with pytest.raises(InputError, match="has the labels 11, 13, 22"):
        opened(tmp_path, text, columns=mapping, classes=["a", "b"])
    with pytest.raises(InputError, match="has no column charge for value; its columns are run"):
        opened(tmp_path, text, columns={"value": "charge"})


def test_words_are_chosen_by_name_and_numbers_survive_conversion(tmp_path):
    hits = {
        "event": [1] * 3,
        "view": [0] * 3,
        "plane": [1, 2, 3],
        "cell": [1] * 3,
        "value": [1] * 3,
    }
    words = hits | {"label": ["Muon", "", "kaon"], "prong": [0, None, 1]}
    for classes, expected in (None, [1, -1, 0]), (["electron", "muon"], [1, -1, -1]):
        found = pyg_hep.open_dataset(words, classes=classes)[0]["xz"]
        assert (found.y.tolist(), found.prong.tolist()) == (expected, [0, -1, 1])
    for layout in "nova-sparse", "parquet", "csv":
        pyg_hep.convert(hits | {"label": [3, 1, 2]}, tmp_path / layout, layout)
        events = pyg_hep.open_dataset(tmp_path / layout)
        assert [events.classes[y] for y in events[0]["xz"].y] == ["3", "1", "2"]
        assert pyg_hep.open_dataset(tmp_path / layout, classes=["2", "9"])[0]["xz"].y.tolist() == [
            -1,
            -1,
            0,
        ]


def test_files_that_each_lack_a_class_agree_on_its_number(tmp_path):
    for name, labels in ("a", "track"), ("b", "blip track"):
        rows = "".join(f"1,0,1,{n},1,{label}\n" for n, label in enumerate(labels.split()))
        (tmp_path / f"{name}.csv").write_text("event,view,plane,cell,value,label\n" + rows)
    events = pyg_hep.open_dataset(tmp_path / "*.csv")
    assert [events.classes[y] for y in events.batch([0, 1])["xz"].y] == ["track", "blip", "track"]


def test_a_particle_must_not_change_within_its_shower(tmp_path):
    text = "event,x,y,z,energy,momentum,theta\n0,1,2,3,0.5,10,17\n0,1,2,4,0.5,10,17\n"
    assert opened(tmp_path, text)[0].momentum == 10
    with pytest.raises(InputError, match="event 0 differ in their momentum"):
        opened(tmp_path, text.replace("4,0.5,10", "4,0.5,11"))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_events_that_span_chunks_are_read_in_any_order(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(arrow_files, "_CSV_CHUNK_BYTES", 300)
    monkeypatch.setattr(arrow_files, "_LONGEST_LINE", 60)
    monkeypatch.setattr(hit_table, "_CACHED_HITS", 40)
    hits = random_hits(3, events=12)
    path = layouts.table(tmp_path / f"a.{kind}", layouts.hit_table(hits))
    if kind == "parquet":
        from pyarrow import parquet

        parquet.write_table(parquet.read_table(path), path, row_group_size=13)
    found = rows_of(pyg_hep.open_dataset(path)[::-1])
    found[:, 0] = 11 - found[:, 0]
    assert np.array_equal(found[np.argsort(found[:, 0], kind="stable")], expected_hits(hits))
