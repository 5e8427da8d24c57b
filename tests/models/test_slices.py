import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, HeteroData

from pyg_hep import ops
from pyg_hep.models import Segmenter, SegmenterConfig
from pyg_hep.models.segmentation.points import Points
from pyg_hep.pretrained.retired.slices import Pieces, cut_into_slices
from tests.helpers import separate_tracks

VIEWS = "xz", "yz"


def line(first, last, cell):
    return [(plane, cell) for plane in range(first, last + 1)]


def hits_and_graph(xz, yz):
    group = torch.tensor([0] * len(xz) + [1] * len(yz))
    hits = Points(torch.tensor(xz + yz).float(), group, VIEWS, 1)
    return hits, ops.knn_graph(hits.pos, 9, group, loop=True)


def test_pieces_are_matched_by_their_ends_and_a_stray_hit_joins_the_nearest(backend):
    xz = [*line(0, 7, 0), *line(2, 6, 10), (8, 12), *line(30, 33, 0)]
    hits, graph = hits_and_graph(xz, [*line(2, 5, 0), *line(0, 8, 20)])
    sizes = torch.tensor([8.0, 5, 4, 4, 9])
    assert_close(Pieces.of(hits, graph).crowding(hits)[0], sizes.sum() ** 2 / (2 * sizes @ sizes))
    assert cut_into_slices(hits, graph, 3).hits.num_events == 1
    slices = cut_into_slices(hits, graph, 2)
    assert slices.hits.event.tolist() == [0] * 8 + [1] * 6 + [2] * 4 + [1] * 4 + [0] * 9
    assert torch.equal(*slices.hits.group[slices.edge_index])


@pytest.mark.parametrize("seed", range(2))
def test_a_crowded_event_depends_on_neither_its_batch_nor_its_order(seed):
    backbone = {"pair_blocks": 1, "set_blocks": 1, "waves": 2, "most_crowding": 8}
    model = Segmenter(SegmenterConfig(retired=backbone, prongs="embedding")).eval()
    crowded, other, mixed = separate_tracks(15, seed), separate_tracks(2), HeteroData()
    order = torch.randperm(180)
    for view in VIEWS:
        mixed[view].update({name: rows[order] for name, rows in crowded[view].items()})
    alone = model.annotate(crowded)
    events = model.annotate(Batch.from_data_list([other, mixed, crowded])).to_data_list()
    assert_close(events[0].to_dict(), model.annotate(other).to_dict(), atol=1e-4, rtol=0)
    for view in VIEWS:
        expected = {name: rows[order] for name, rows in alone[view].items()}
        assert_close(events[1][view].to_dict(), expected, atol=1e-4, rtol=0)
    prongs = torch.cat([alone[view].predicted_prong for view in VIEWS]).unique()
    assert prongs.tolist() == list(range(max(len(prongs), 15)))
