import torch
from torch.testing import assert_close
from torch_geometric.nn import HeteroConv, TransformerConv

from pyg_hep.nn import InterViewAttention
from pyg_hep.transforms import view_edges


def three_views(sizes=(12, 7, 9)):
    x = {view: torch.randn(size, 4) for view, size in zip("uvw", sizes, strict=True)}
    return x, {view: 3 * torch.randn(len(rows), 2) for view, rows in x.items()}


def test_it_equals_a_hetero_conv_of_transformer_convs():
    x, pos = three_views()
    edges, layer = view_edges(pos, 3), InterViewAttention(4, 5, list("uvw"), 2, pos_dim=None)
    convs = {key: TransformerConv(4, 5, 2, root_weight=key[0] == key[2]) for key in edges}
    for (source, _, target), conv in convs.items():
        conv.load_state_dict(conv.state_dict() | layer.conv(source, target).state_dict())
    assert_close(layer(x, edges), HeteroConv(convs)(x, edges))


def test_position_counts_within_a_view_and_not_between_views():
    x, pos = three_views()
    edges, layer = view_edges(pos, 3), InterViewAttention(4, 5, list("uvw"), 2)
    before, after = layer(x, edges, pos), layer(x, edges, pos | {"u": 2 * pos["u"]})
    assert not torch.allclose(before["u"], after["u"], atol=1e-3)
    assert torch.equal(before["v"], after["v"])


def test_an_empty_view_and_missing_edges_keep_every_view_and_every_gradient():
    x, pos = three_views((12, 0, 9))
    layer = InterViewAttention(4, 5, list("uvw"), 2)
    out = layer(x, {("u", "near", "u"): view_edges(pos, 3)["u", "to", "u"]}, pos)
    assert_close(out["w"], layer.conv("w", "w").lin_skip(x["w"]))
    assert out["v"].shape == (0, 10)
    sum(rows.sum() for rows in out.values()).backward()
    assert all(parameter.grad is not None for parameter in layer.parameters())


def test_between_views_only_the_shared_axis_measures_distance():
    pos = {"xz": torch.tensor([[5.0, 0]]), "yz": torch.tensor([[7.0, 0], [5, 70], [5, 60]])}
    assert view_edges(pos, 2)["yz", "to", "xz"].tolist() == [[2, 1], [0, 0]]
    assert set(view_edges(pos, 2, inter_view_k=0)) == {("xz", "to", "xz"), ("yz", "to", "yz")}
