import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData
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


def test_shared_weights_equal_one_transformer_conv_on_all_views(backend):
    x, pos = three_views()
    edges = view_edges(pos, 3)
    attrs = {key: torch.randn(own.size(1), 2) for key, own in edges.items()}
    layer = InterViewAttention(4, 5, list("uvw"), 2, None, share_weights=True, edge_dim=2)
    conv = TransformerConv(4, 5, 2, edge_dim=2)
    conv.load_state_dict(layer.conv("u", "v").state_dict())
    data = HeteroData({view: {"x": rows} for view, rows in x.items()})
    for key, own in edges.items():
        data[key].update({"edge_index": own, "edge_attr": attrs[key]})
    table = data.to_homogeneous()
    expected = conv(table.x, table.edge_index, table.edge_attr)
    assert_close(torch.cat(list(layer(x, edges, None, attrs).values())), expected)
    assert_close(layer(table.x, table.edge_index, None, table.edge_attr), expected)


def test_shared_weights_see_position_only_within_a_view():
    x, pos = three_views()
    edges, layer = view_edges(pos, 3), InterViewAttention(4, 5, list("uvw"), 2, share_weights=True)
    before, after = layer(x, edges, pos), layer(x, edges, pos | {"u": 2 * pos["u"]})
    assert not torch.allclose(before["u"], after["u"], atol=1e-3)
    assert torch.equal(before["v"], after["v"])
    with pytest.raises(ValueError, match="a tensor for each view"):
        layer(x["u"], edges["u", "to", "u"])


def test_edge_features_reach_each_pair_of_views():
    x, pos = three_views()
    edges = view_edges(pos, 3)
    del edges["u", "to", "w"]
    attrs = {key: torch.randn(own.size(1), 2) for key, own in edges.items()}
    layer = InterViewAttention(4, 5, list("uvw"), 2, pos_dim=None, edge_dim=2)
    convs = {
        key: TransformerConv(4, 5, 2, edge_dim=2, root_weight=key[0] == key[2]) for key in edges
    }
    for (source, _, target), conv in convs.items():
        conv.load_state_dict(conv.state_dict() | layer.conv(source, target).state_dict())
    expected = HeteroConv(convs)(x, edges, edge_attr_dict=attrs)
    assert_close(layer(x, edges, edge_attr_dict=attrs), expected)


def test_a_hook_on_one_conv_can_change_its_input():
    x, pos = three_views()
    edges = view_edges(pos, 3)
    layer = InterViewAttention(4, 5, list("uvw"), 2, pos_dim=None)
    conv = layer.conv("u", "v")
    plain = conv((x["u"], x["v"]), edges["u", "to", "v"])
    doubled = conv((2 * x["u"], x["v"]), edges["u", "to", "v"])
    expected = layer(x, edges)["v"] - plain + doubled
    conv.register_forward_pre_hook(lambda _, inputs: ((2 * x["u"], x["v"]), *inputs[1:]))
    assert_close(layer(x, edges)["v"], expected)
