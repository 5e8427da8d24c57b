"""How labels become classes, and NuML's deposits become truth."""

import numpy as np
import pytest

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.io.formats import numl
from pyg_hep.schema import EVENT_CLASSES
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


# For each particle: its parent, code, momentum, process, and the class and prong that it must get.
FAMILY = {
    1: (0, -13, 0.5, "primary", "muon", 1),
    2: (1, 11, 0.03, "muIoni", "muon", 1),
    3: (2, 22, 0.001, "eBrem", "muon", 1),
    4: (1, -11, 0.04, "Decay", "michel", 4),
    5: (4, 22, 0.03, "eBrem", "michel", 4),
    6: (0, 2212, 0.2, "primary", "hadron", 6),
    7: (6, 11, 0.001, "hIoni", "hadron", 6),
    8: (0, 2212, 0.19, "primary", "diffuse", -1),
    9: (0, 111, 0.3, "primary", "diffuse", -1),
    10: (9, 22, 0.2, "Decay", "shower", 10),
    11: (10, 11, 0.1, "conv", "shower", 10),
    12: (10, 2112, 0.4, "photonNuclear", "shower", 10),
    13: (12, 2212, 0.3, "neutronInelastic", "shower", 10),
    14: (9, 22, 0.01, "Decay", "diffuse", -1),
    15: (14, 11, 0.005, "compt", "diffuse", -1),
    16: (0, 11, 0.01, "primary", "shower", 16),
    17: (0, -211, 0.3, "primary", "pion", 17),
    18: (17, 1000180400, 0.4, "hadElastic", "diffuse", -1),
    19: (0, 321, 0.4, "primary", "kaon", 19),
}


@pytest.fixture
def family(tmp_path):
    """One hit for each particle, and one with no deposit."""
    parent, code, momentum, process, *_ = zip(*FAMILY.values(), strict=True)
    count, key = len(FAMILY), [[1, 1, 1]]
    tables = {
        "hit": dict.fromkeys(("hit_id", "local_wire", "local_time", "integral"), range(count + 1)),
        "edep": {"hit_id": range(count), "g4_id": list(FAMILY), "energy": [1.0] * count},
        "particle": {"g4_id": list(FAMILY), "parent_id": parent, "type": code},
        "event": {"is_cc": [1], "nu_pdg": [-12], "nu_energy": [2.5], "nu_vtx_wire_time": [9.0]},
    }
    tables["hit"] |= {"local_plane": [0] * (count + 1), "rms": np.arange(count + 1) / 2}
    tables["particle"] |= {"momentum": momentum, "start_process": np.array(process, "S")}
    tables["event"]["nu_vtx_wire_pos"] = [[3, 4, 5]]
    for own in tables.values():
        own["event_id"] = key * len(next(iter(own.values())))
    datasets = {f"{t}_table/{n}": np.array(v) for t, own in tables.items() for n, v in own.items()}
    return layouts.hdf5(tmp_path / "a.h5", datasets)


def test_nugraph_s_labels_and_the_event_s_truth_by_hand(family):
    events = pyg_hep.open_dataset(family)
    event = events[0]
    found = zip((events.classes[y] for y in event["u"].y), event["u"].prong.tolist(), strict=True)
    assert list(found) == [*(row[4:] for row in FAMILY.values()), ("background", -1)]
    assert event.vertex.tolist() == [[[9, 3], [9, 4], [9, 5]]]
    assert (EVENT_CLASSES[event.event_class], float(event.energy)) == ("cc_nue", 2.5)


def test_nugraph_s_labels_can_be_grouped_and_species_still_asked_for(family):
    grouped = pyg_hep.open_dataset(family, classes={"mip": ["muon", "pion"], "em": "shower"})
    assert grouped[0]["u"].y[[0, 1, 3, 9, 16]].tolist() == [0, 0, -1, 1, 0]
    species = pyg_hep.open_dataset(family, classes=["muon", "electron", "proton"])
    assert species[0]["u"].y[[0, 1, 3, 7]].tolist() == [0, 1, 1, 2]
