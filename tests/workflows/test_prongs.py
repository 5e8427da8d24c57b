import h5py
import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep.geometry import DETECTORS
from pyg_hep.prong_table import describe_prongs
from tests.helpers import read, sample_columns, separate_tracks, write

TRACKS = {  # a long one from the vertex, one going back from it, one across, and a lone hit
    0: [(10 + n, 20 + 2 * n) for n in range(6)],
    1: [(9 - n, 20) for n in range(3)],
    2: [(10, 15 - n) for n in range(4)],
    5: [(40, 40)],
    -1: [(10, 21)],
}


def by_hand():
    pos = np.array([hit for hits in TRACKS.values() for hit in hits], np.float32)
    prong = np.repeat(list(TRACKS), [len(hits) for hits in TRACKS.values()])
    return pos, prong, np.eye(6, dtype=np.float32)[prong % 6]


def test_starts_and_directions_lead_away_from_the_vertex():
    pos, prong, probability = by_hand()
    order = np.random.default_rng(0).permutation(len(pos))
    hits = {"view": 0 * prong, "pos": pos[order], "x": np.full((len(pos), 1), 2.0)}
    table = describe_prongs(0 * prong, hits, prong[order], probability[order], 2)
    assert table.prong.tolist() == [0, 1, 2, 5]
    assert table.hits.tolist() == (table.value / 2).tolist() == [[6, 0], [3, 0], [4, 0], [1, 0]]
    assert table.start[:, 0].tolist() == [[10, 20], [9, 20], [10, 15], [40, 40]]
    expected = [[5**-0.5, 2 * 5**-0.5], [-1, 0], [0, -1], [np.nan, np.nan]]
    np.testing.assert_allclose(table.direction[:, 0], expected, atol=1e-6)
    assert np.isnan(table.start[:, 1]).all()


def test_the_table_sums_the_rows_of_the_hits(tmp_path):
    columns = sample_columns("nova", 12)
    columns["cvnmap_value"] = columns["cvnmap_value"] + 0.25
    columns["cvnmap_index"] = columns["cvnmap_index"].astype(np.int64) + np.array([2**40, 0])
    found = read(
        pyg_hep.predict(write(tmp_path / "a.h5", columns), tmp_path / "p.h5", batch_size=5)
    )
    pairs = np.column_stack([found["event_id"], found["prong"]])[found["prong"] >= 0]
    assert found["prongs"][["event_id", "prong"]].tolist() == [
        *map(tuple, np.unique(pairs, axis=0))
    ]
    view = columns["cvnmap_index"][:, 1] // 8000
    for row in found["prongs"]:
        own = (found["event_id"] == row["event_id"]) & (found["prong"] == row["prong"])
        assert row["hits"].tolist() == np.bincount(view[own], minlength=2).tolist()
        np.testing.assert_allclose(
            row["value"], np.bincount(view[own], columns["cvnmap_value"][own], 2)
        )
        np.testing.assert_allclose(
            row["class_probability"], found["class_probability"][own].mean(0), atol=1e-5
        )
    with h5py.File(tmp_path / "p.h5") as file:
        assert list(file.attrs["views"]) == ["xz", "yz"]


@pytest.mark.parametrize(("reach", "edges"), [(1.5, [(0, 1)]), (5, [(0, 1), (0, 2)]), (0, [])])
def test_the_graph_joins_prongs_that_touch(reach, edges):
    pos, prong, probability = map(torch.from_numpy, by_hand())
    view = {
        "pos": pos,
        "x": torch.ones(len(pos), 1),
        "predicted_prong": prong,
        "class_probability": probability,
    }
    event = HeteroData(xz=view, yz={name: rows[:0] for name, rows in view.items()})
    graph = pyg_hep.prong_graph(event, reach=reach)
    assert isinstance(graph, nx.Graph)
    assert (list(graph), sorted(graph.edges)) == ([0, 1, 2, 5], edges)
    assert (graph.nodes[1]["class_name"], graph.nodes[1]["hits"]) == ("muon", {"xz": 3, "yz": 0})
    if reach == 1.5:
        assert graph.edges[0, 1] == {"distance": 1, "contacts": 1, "views": ["xz"]}


def test_the_graph_of_a_raw_event_has_the_model_s_prongs():
    events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))
    prong = pyg_hep.load_model("nova-hpst").segment(events[1]).prong
    sizes = [sum(hits.values()) for _, hits in pyg_hep.prong_graph(events[1]).nodes("hits")]
    assert sizes == prong[prong >= 0].bincount().tolist()
    with pytest.raises(pyg_hep.InputError, match="one event"):
        pyg_hep.prong_graph(events.batch([0, 1]))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("tracks", [2, 3, 5, 7, 11, 20, 40, 60, 100])
def test_separate_tracks_give_as_many_prongs(tracks, seed):
    assert abs(len(pyg_hep.prong_graph(separate_tracks(tracks, seed))) - tracks) <= 0.1 * tracks


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", DETECTORS)
def test_a_line_in_space_gets_its_ends_direction_length_and_charge(name, seed):
    """Half of them run backwards along the shared axis."""
    detector, random = DETECTORS[name], np.random.default_rng(seed)
    direction = random.normal(size=3)
    direction /= np.linalg.norm(direction)
    points = random.uniform(-50, 50, 3) + np.linspace(0, 200, 30)[:, None] * direction
    views = len(detector.view_axes)
    pos = np.stack([points @ np.array([detector.shared_axis, a]).T for a in detector.view_axes])
    pos /= detector.pitch
    hits = {"view": np.repeat(range(views), 30), "pos": pos.reshape(-1, 2)}
    hits["x"], zeros = np.full((30 * views, 1), 2.0), np.zeros(30 * views, int)
    table = describe_prongs(
        zeros, hits, zeros, np.ones((len(zeros), 1)), views, pos[None, :, 0], (3, 1), detector
    )
    np.testing.assert_allclose([table.start[0], table.end[0]], [pos[:, 0], pos[:, -1]], rtol=1e-5)
    np.testing.assert_allclose(table.direction_3d[0], direction, atol=1e-3)
    assert table.length[0] == pytest.approx(200, rel=1e-3)
    assert table.charge[0] == (120 if name == "nova" else 60)


def test_a_prong_in_one_view_has_no_direction_in_space():
    pos, prong, probability = by_hand()
    hits = {"view": 0 * prong, "pos": pos, "x": np.ones((len(pos), 1))}
    table = describe_prongs(0 * prong, hits, prong, probability, 2, detector=DETECTORS["nova"])
    assert np.isnan(table.direction_3d).all()
    assert np.isnan(table.length).all()
    assert table.charge.tolist() == [6, 3, 4, 1]
