import numpy as np
import pytest
from torch.testing import assert_close

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from tests.helpers import read
from tests.io.toys import RAGGED, expected_cells, needs_tables, random_cells, random_hits, rows_of

TABLES = [pytest.param(name, marks=needs_tables) for name in ("csv", "parquet")]


@pytest.mark.parametrize("through", ["nova-sparse", *TABLES])
@pytest.mark.parametrize(("layout", "views"), [("nova_sparse", 2), ("dune_sparse", 3)])
def test_hits_come_back_as_they_were(tmp_path, layout, views, through):
    original = getattr(layouts, layout)(hits := random_hits(0, views))
    counts = pyg_hep.convert(layouts.hdf5(tmp_path / "a.h5", original), tmp_path / "b", through)
    assert counts == {"events": 6, "hits": len(hits["event"])}
    pyg_hep.convert(tmp_path / "b", tmp_path / "c.h5", "NOvA sparse")
    np.testing.assert_equal(read(tmp_path / "c.h5"), original)


@pytest.mark.parametrize("to", ["nova-sparse", *TABLES])
def test_classes_and_identifiers_travel(tmp_path, to):
    path = layouts.hdf5(tmp_path / "a.h5", layouts.numl(random_hits(0, 3)))
    pyg_hep.convert(path, tmp_path / "b", to)
    before = pyg_hep.open_dataset(path)
    after = pyg_hep.open_dataset(tmp_path / "b").with_classes(before.classes, "the first")
    assert_close(after.batch(range(6)).to_dict(), before.batch(range(6)).to_dict())


@pytest.mark.parametrize("to", ["nova-sparse", *TABLES])
def test_files_that_both_count_from_0_stay_apart(tmp_path, to):
    paths = [
        layouts.hdf5(tmp_path / f"{n}.h5", layouts.nova_sparse(random_hits(n))) for n in (0, 1)
    ]
    pyg_hep.convert(paths, tmp_path / "both", to)
    both = pyg_hep.open_dataset(tmp_path / "both")
    assert np.array_equal(rows_of(both), rows_of(pyg_hep.open_dataset(paths)))
    assert (int(both[8].event_id), int(both[8].source_file), int(both[8].source_event)) == (8, 1, 2)


@pytest.mark.parametrize("through", ["epic-cells", *TABLES])
def test_cells_come_back_as_they_were_with_their_empty_shower(tmp_path, through):
    cells, particles = random_cells(0)
    path = layouts.hdf5(tmp_path / "a.h5", layouts.step2point(cells, particles))
    pyg_hep.convert(path, tmp_path / "b", through)
    showers = pyg_hep.open_dataset(tmp_path / "b")
    np.testing.assert_allclose(rows_of(showers), expected_cells(cells), rtol=1e-5, atol=1e-4)
    pyg_hep.convert(
        pyg_hep.open_dataset(tmp_path / "b", grid="epic"), tmp_path / "c.h5", "epic-images"
    )
    found, expected = read(tmp_path / "c.h5"), layouts.epic_images(cells, particles)
    for name, rows in expected.items():
        np.testing.assert_allclose(found[name], rows, rtol=1e-5)


@pytest.mark.parametrize("through", ["epic-cells", *TABLES])
def test_a_ragged_calo_challenge_file_comes_back(tmp_path, through):
    original, xml = (
        layouts.calo_challenge(RAGGED, 9),
        layouts.binning_xml(tmp_path / "b.xml", RAGGED),
    )
    path = layouts.hdf5(tmp_path / "a.h5", original)
    pyg_hep.convert(pyg_hep.open_dataset(path, binning=xml), tmp_path / "b", through)
    pyg_hep.convert(
        pyg_hep.open_dataset(tmp_path / "b", binning=xml), tmp_path / "c.h5", "calochallenge"
    )
    assert_close(read(tmp_path / "c.h5"), original)


@pytest.mark.parametrize("through", ["epic-cells", TABLES[1]])
def test_voxels_are_not_summed_a_second_time(tmp_path, through):
    grid = pyg_hep.geometry.EPIC.model_dump() | {"shape": [55, 55, 60]}
    path = layouts.hdf5(tmp_path / "a.h5", layouts.epic_cells(*random_cells(0)))
    pyg_hep.convert(pyg_hep.open_dataset(path, grid=grid), tmp_path / "b.h5", "epic-images")
    pyg_hep.convert(tmp_path / "b.h5", tmp_path / "c", through)
    pyg_hep.convert(tmp_path / "c", tmp_path / "d.h5", "epic-images")
    np.testing.assert_equal(read(tmp_path / "d.h5"), read(tmp_path / "b.h5"))


def test_boxes_are_summed_in_rings_about_the_particle_s_line(tmp_path):
    cells = {"event": np.zeros(3, int), "energy": np.array([1.0, 2, 4]), "z": np.full(3, 3821.5)}
    cells |= {"x": np.array([1000.0, 1200, 2000]), "y": np.array([100.0, -100, 0])}
    particles = np.array([[10, np.degrees(np.arctan(1050 / 3821.5)), 0]])
    path = layouts.hdf5(
        tmp_path / "a.h5", layouts.epic_cells(cells, particles) | {"phi": np.zeros(1)}
    )
    xml = layouts.binning_xml(tmp_path / "b.xml", [([0, 150, 300], 4)] * 2)
    showers = pyg_hep.open_dataset(path, binning=xml)
    with pytest.raises(InputError, match=r"a\.h5: event 0 would lose a hit outside.*--allow-loss"):
        pyg_hep.convert(showers, tmp_path / "c.h5", "calochallenge")
    assert not (tmp_path / "c.h5").exists()
    counts = pyg_hep.convert(showers, tmp_path / "c.h5", "calochallenge", allow_loss=True)
    assert counts == {"events": 1, "hits": 2, "hits_dropped": 1}
    assert read(tmp_path / "c.h5")["showers"].tolist() == [[0, 0, 0, 2000, 0, 0, 1000, 0] + [0] * 8]


@pytest.mark.parametrize(
    ("plane", "cause", "loss"),
    [(0.4, "between pixels", "hits_moved"), (-1, "outside the map", "hits_dropped")],
)
def test_a_loss_is_refused_unless_it_is_asked_for(tmp_path, plane, cause, loss):
    hits = {"event": [3, 3], "view": [0, 1], "plane": [plane, 400], "cell": [1, 1], "value": [1, 1]}
    with pytest.raises(InputError, match=f"event 3 .*{cause}"):
        pyg_hep.convert(hits, tmp_path / "a.h5", "nova-sparse")
    assert not list(tmp_path.iterdir())
    assert pyg_hep.convert(hits, tmp_path / "a.h5", "nova-sparse", allow_loss=True)[loss] == 1
    assert pyg_hep.open_dataset(tmp_path / "a.h5")[0]["yz"].pos.tolist() == [[400, 1]]


def test_what_cannot_be_converted(tmp_path):
    events = layouts.hdf5(tmp_path / "a.h5", layouts.nova_sparse(random_hits(0)))
    for source, out, to, cause in (
        (np.zeros((1, 2, 4, 4)), "b", "nova-sparse", "event 0 has no hit"),
        (events, "b", "epic-cells", "holds multi-view events"),
        (events, "b", "root", "no such layout; there is nova-sparse"),
        (events, "a.h5", "nova-sparse", "is an input"),
        (pyg_hep.sample_path("calorimeter"), "b", "calochallenge", "give --binning"),
    ):
        with pytest.raises(InputError, match=cause):
            pyg_hep.convert(source, tmp_path / out, to)
    assert list(tmp_path.iterdir()) == [events]
