"""Other people's files, with values that were read from them by other code."""

import h5py
import numpy as np
import pytest

import pyg_hep
from pyg_hep import InputError
from tests.helpers import SHARED, needs_shared
from tests.io.toys import needs_root

pytestmark = needs_shared
PUBLIC = SHARED / "data/public"
EPIC = "epic/reco_2024-09_craterlake_2evt.edm4eic.root"
PHOTON = "step2point/photon_edm4hep.root"


def root(*values):
    return pytest.param(*values, marks=needs_root)


@pytest.mark.parametrize(
    ("name", "collections", "events", "cells", "energy"),
    [
        ("step2point/photon_steps.h5", None, 10, 365, 0.282026),
        ("step2point/photon_cells.h5", None, 10, 365, 0.282026),
        root(PHOTON, ["ECalBarrelCollection"], 10, 365, 0.282026),
        root(PHOTON, ["HCalBarrelCollection"], 10, 0, 0),
        root(EPIC, ["LFHCALRecHits"], 2, 8, 0.291436),
        root(EPIC, "EcalEndcapPRecHits", 2, 99, 7.806396),
        root(EPIC, ["LFHCALRecHits", "EcalEndcapPRecHits"], 2, 107, 8.097832),
    ],
)
def test_showers(name, collections, events, cells, energy):
    showers = pyg_hep.open_dataset(PUBLIC / name, collections=collections)
    first = showers[0]
    assert (pyg_hep.info(showers)["events"], len(first["cell"].x)) == (events, cells)
    assert float(first["cell"].x.sum()) == pytest.approx(energy, abs=2e-6)
    assert ("momentum" in first) == (name != EPIC)  # a collision has no one particle
    assert first.get("pdg") == (None if name == EPIC else 22)
    assert f"({cells} hits" in pyg_hep.show(showers).subfigs[0].get_suptitle()


def test_steps_merge_into_the_owners_cells():
    cells = pyg_hep.open_dataset(PUBLIC / "step2point/photon_steps.h5").batch(range(10))["cell"]
    with h5py.File(PUBLIC / "step2point/photon_cells.h5") as file:
        theirs = {name: rows[:] for name, rows in file["steps"].items()}
    order = np.lexsort((theirs["cell_id"], theirs["event_id"]))
    assert np.array_equal(cells.cell_id.numpy().view(np.uint64), theirs["cell_id"][order])
    np.testing.assert_allclose(cells.x[:, 0], theirs["energy"][order], rtol=1e-5)
    np.testing.assert_allclose(cells.pos, theirs["position"][order], atol=1e-3)


@needs_root
@pytest.mark.parametrize("collections", [None, ["LFHCAL"]])
def test_a_root_file_lists_its_collections(collections):
    with pytest.raises(InputError, match=r"--collections .*EcalEndcapPRecHits, .*LFHCALRecHits"):
        pyg_hep.open_dataset(PUBLIC / EPIC, collections=collections)


def test_dune_images():
    events = pyg_hep.open_dataset(PUBLIC / "dune_cvn/*.gz")
    assert len(events) == 10
    assert [len(view.x) for view in events[0].node_stores] == [1489, 1994, 1964]
    assert [view.x.sum() for view in events[0].node_stores] == [80977, 83521, 84758]


def test_nova_s_cut_maps_are_a_clear_error():
    with pytest.raises(InputError, match=r"cvnmap as \(slices, 16000\).* is \(2455, 16\)"):
        pyg_hep.open_dataset(PUBLIC / "nova_native/sample_r11981_s06.h5")


def test_microboone_s_event_has_nugraph_s_labels_and_its_vertex_on_the_hits_clock():
    events = pyg_hep.open_dataset(PUBLIC / "numl/microboone_1_event.h5")
    found = events.columns([0])
    label, prong = found.hits["y"], found.hits["prong"]
    assert np.bincount(found.hits["view"]).tolist() == [70, 58, 61]
    assert len(set(prong[prong >= 0])) == 3
    assert {events.classes[y] for y in label[prong >= 0]} == {"hadron"}
    expected = [[1015.4, wire] for wire in (1147, 560, 1036)]
    np.testing.assert_allclose(found.events["vertex"][0], expected, atol=0.05)
    assert found.events["event_class"].tolist() == [2]
