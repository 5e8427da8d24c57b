import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import Compose

from pyg_hep.transforms import KNNGraph, ViewGraph


def event(**sizes):
    data = HeteroData({view: {"pos": torch.randn(size, 2)} for view, size in sizes.items()})
    data["trigger"].x = torch.ones(1, 3)
    return data


def pairs(edges):
    return set(map(tuple, edges.T.tolist()))


def nearest(sources, targets, k):
    found = torch.cdist(targets.double(), sources.double()).argsort()[:, :k].tolist()
    return {(source, target) for target, row in enumerate(found) for source in row}


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_views_of_any_name_get_their_nearest_hits(axis):
    data = event(collection=9, induction=2, dead=0)
    graph, along = Compose([ViewGraph(3, 4, shared_axis=axis)])(data), [axis]
    assert not data.edge_types
    assert len(graph.edge_types) == 9
    for source, _, target in graph.edge_types:
        a, b = data[source].pos, data[target].pos
        expected = nearest(a, b, 3) if source == target else nearest(a[:, along], b[:, along], 4)
        assert pairs(graph[source, "to", target].edge_index) == expected
    assert list(graph["trigger"]) == ["x"]


def test_a_batch_gets_the_edges_of_its_events():
    events, transform = [event(u=5, v=0), event(u=0, v=0), event(u=7, v=4)], ViewGraph(3)
    together = transform(Batch.from_data_list(events))
    apart = Batch.from_data_list([*map(transform, events)])
    torch.testing.assert_close(together.edge_index_dict, apart.edge_index_dict)


def test_one_view_needs_no_hetero_data():
    data = Data(pos=torch.randn(20, 3), edge_attr=torch.ones(4))
    graph = KNNGraph(5, loop=True)(data)
    assert pairs(graph.edge_index) == nearest(data.pos, data.pos, 5)
    assert graph.edge_attr is None


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (ViewGraph(views=["u", "w"]), "only"),
        (ViewGraph(shared_axis=2), "column 2"),
        (KNNGraph(), "ViewGraph"),
    ],
)
def test_what_cannot_be_connected_is_refused(transform, message):
    with pytest.raises(ValueError, match=message):
        transform(event(u=3))
