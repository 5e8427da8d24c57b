import numpy as np
import pytest

import pyg_hep
from pyg_hep import InputError
from pyg_hep.io import event_runs
from tests.helpers import sample_columns, write


def small():
    index = [[7, 8000 + 3 * 80 + 5], [7, 99 * 80 + 79], [7, 0], [2**24 + 1, 81], [2**24, 8000]]
    columns = {"index": index, "value": [9, 255, 1, 4, 6], "label": [1, 2, 4, 0, 7]}
    columns["object"] = [1, 2, 2, 0, 127]
    return {f"cvnmap_{name}": np.array(column) for name, column in columns.items()}


def contents(path):
    return [
        (int(e.event_id), *({k: v.tolist() for k, v in e[view].items()} for view in ("xz", "yz")))
        for e in pyg_hep.open_dataset(path)
    ]


def test_a_file_by_hand(tmp_path):
    first, second, third = contents(write(tmp_path / "é vents.h5", small()))
    assert first == (
        7,
        {
            "pos": [[99, 79], [0, 0]],
            "x": [[255], [1]],
            "y": [1, -1],
            "prong": [1, 1],
            "hit_id": [1, 2],
        },
        {"pos": [[3, 5]], "x": [[9]], "y": [2], "prong": [0], "hit_id": [0]},
    )
    assert (second[0], second[1]["prong"], second[2]["pos"]) == (2**24 + 1, [-1], [])
    assert (third[0], third[1]["pos"], third[2]["prong"]) == (2**24, [], [126])


def test_every_label_code(tmp_path):
    columns = {"cvnmap_index": [[0, n] for n in range(12)], "cvnmap_value": np.ones(12)}
    event = pyg_hep.open_dataset(write(tmp_path / "a.h5", columns | {"cvnmap_label": range(12)}))[0]
    assert event["xz"].y.tolist() == [0, 2, 1, 3, -1, 5, -1, 4, 3, 2, 1, -1]
    assert "prong" not in event["xz"]


@pytest.mark.parametrize(("wide", "narrow"), [(">u4", "u1"), ("<u8", ">i2"), (">f8", "<f2")])
@pytest.mark.parametrize("column_vectors", [False, True])
def test_storage_does_not_matter(tmp_path, wide, narrow, column_vectors):
    saved = {
        name: column.astype(wide) if column.ndim == 2 else column.astype(narrow)
        for name, column in small().items()
    }
    if column_vectors:
        saved = {name: column.reshape(5, -1) for name, column in saved.items()}
    assert contents(write(tmp_path / "a.h5", saved)) == contents(write(tmp_path / "b.h5", small()))


def test_another_map_size(tmp_path):
    index = [[0, 448 * 384 + 447 * 384 + 383]]
    columns = {"cvnmap_index": index, "cvnmap_value": [1], "cvnmap_shape": [1, 2, 448, 384]}
    assert contents(write(tmp_path / "a.h5", columns))[0][2]["pos"] == [[447, 383]]


def test_events_that_span_the_blocks_of_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(event_runs, "SCAN_ROWS", 37)
    columns = sample_columns("nova", 20)
    sizes = pyg_hep.open_dataset(write(tmp_path / "a.h5", columns)).sizes
    assert sizes.tolist() == np.bincount(columns["cvnmap_index"][:, 0]).tolist()


@pytest.mark.parametrize(
    ("name", "column", "cause"),
    [
        ("value", [1, 2, 3], "unequal length: cvnmap_index has 5 rows, cvnmap_value has 3"),
        ("value", [1, 2, 3, np.nan, 5], "event 16777217 has a NaN or infinite value"),
        ("value", [1, 2, 1e300, 4, 5], "event 7 has a NaN or infinite"),
        ("value", np.array([b"a"] * 5), "cvnmap_value is not an array of numbers"),
        ("value", np.ones((5, 2)), "one number a hit in cvnmap_value"),
        ("value", None, "no cvnmap_value"),
        ("index", None, "not a file of events"),
        ("index", [[0, 16000]] * 5, "event 0 has the pixel 16000, outside the 2 x 100 x 80 map"),
        ("index", [[0, -1]] * 5, "the pixel -1, outside"),
        ("index", [[0, 1.5]] * 5, "not whole"),
        ("index", [[0, np.nan]] * 5, "cvnmap_index has a NaN"),
        ("index", np.full((5, 2), 2**24, np.float32), "too large to be exact as float32"),
        ("index", np.zeros((5, 3)), "expected two columns"),
        ("index", [[0, 1], [1, 1], [0, 2], [2, 1], [3, 1]], "event 0 are not in consecutive rows"),
        ("label", [1, 2, 12, 0, 0], "event 7 has the cvnmap_label 12"),
        ("object", [1, -1, 2, 0, 0], "event 7 has the cvnmap_object -1"),
        ("shape", [5, 2, 0, 350], "to end in the views and their two sides"),
    ],
)
def test_a_fault_is_reported_with_the_file_and_the_cause(tmp_path, name, column, cause):
    columns = small() | {f"cvnmap_{name}": column}
    path = write(tmp_path / "bad.h5", {k: v for k, v in columns.items() if v is not None})
    with pytest.raises(InputError, match=rf"bad\.h5: .*{cause}"):
        pyg_hep.info(path)


def test_too_large_an_event_is_refused_on_opening(tmp_path):
    columns = {"cvnmap_index": np.full((50_001, 2), 3), "cvnmap_value": np.ones(50_001)}
    with pytest.raises(InputError, match="event 3 has more than 50,000 hits"):
        pyg_hep.open_dataset(write(tmp_path / "a.h5", columns))


@pytest.mark.parametrize("sample", ["nova", "calorimeter"])
@pytest.mark.parametrize("seed", range(8))
def test_damage_gives_a_message_or_does_not_matter(tmp_path, sample, seed):
    random, raw = np.random.default_rng(seed), bytearray(pyg_hep.sample_path(sample).read_bytes())
    at = random.integers(len(raw) - 64)
    raw[at:] = b"" if seed % 2 else random.bytes(64) + raw[at + 64 :]
    (path := tmp_path / "damaged.h5").write_bytes(raw)
    try:
        outcome = pyg_hep.info(path) == pyg_hep.info(pyg_hep.sample_path(sample))
    except InputError as error:
        outcome = str(error).startswith(str(path))
    assert outcome
