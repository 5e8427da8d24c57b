"""How labels become classes, and NuML's deposits become truth."""

import numpy as np
import pytest

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.io import numl
from tests.helpers import write


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["Electron", "muon"], [-1, 0, 1, -1, 1]),
        ({"track": ["muon", 3], "shower": "electron"}, [-1, 1, 0, 0, 0]),
        (list("abcdefghijk"), [0, 1, 2, 3, 10]),
    ],
)
def test_the_user_s_classes_for_nova_s_codes(tmp_path, classes, labels):
    columns = {"cvnmap_index": [[0, n] for n in range(5)], "cvnmap_value": np.ones(5)}
    path = write(tmp_path / "a.h5", columns | {"cvnmap_label": [0, 1, 2, 3, 10]})
    events = pyg_hep.open_dataset(path, classes=classes)
    assert (events.classes, events[0]["xz"].y.tolist()) == (tuple(classes), labels)
    for wrong, cause in ({"a": "muons"}, "muons is neither"), ({"a": 1, "b": 1}, "1 is in two"):
        with pytest.raises(InputError, match=cause):
            pyg_hep.open_dataset(path, classes=wrong)
    with pytest.raises(InputError, match="options: clases: there is no such setting"):
        pyg_hep.open_dataset(path, clases=classes)


@pytest.mark.parametrize("slots", [0, 1000])
def test_numl_by_hand(tmp_path, monkeypatch, slots):
    monkeypatch.setattr(numl, "_DENSE_SLOTS", slots)
    a, b, c = [1, 1, 7], [1, 2, 7], [1, 3, 7]
    tables = {
        "hit": {"event_id": [a] * 5 + [b], "hit_id": [9, 3, 4, 5, 6, 3], "local_plane": [0] * 6},
        "edep": {"event_id": [b, a, a, a, a, a], "hit_id": [3, 3, 9, 3, 5, 6]},
        "particle": {"event_id": [a] * 4 + [b], "g4_id": [1, 2, 3, 4, 1]},
        "event": {"event_id": [c, b, a]},
    }
    tables["hit"] |= dict.fromkeys(("local_wire", "local_time", "integral"), range(6))
    tables["edep"] |= {"g4_id": [1, 1, -4, 2, 1, 77], "energy": [1, 0.4, 1, 0.5, 2, 1]}
    tables["particle"] |= {"parent_id": [0, 1, 2, 3, 0], "type": [-13, 22, 11, 22, 2112]}
    datasets = {f"{t}_table/{n}": np.array(v) for t, own in tables.items() for n, v in own.items()}
    events = pyg_hep.open_dataset(layouts.hdf5(tmp_path / "a.h5", datasets))
    batch = events.batch(range(3))
    names = [events.classes[y] if y >= 0 else None for y in batch["u"].y]
    assert names == ["photon", "photon", "background", "muon", None, "other"]
    assert batch["u"].prong.tolist() == [2, 2, -1, 1, 77, 1]
    assert (batch.subrun.tolist(), events.sizes.tolist()) == ([1, 2, 3], [5, 1, 0])
