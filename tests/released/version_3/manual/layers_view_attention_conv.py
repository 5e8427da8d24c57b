import torch
from torch_geometric.nn import TransformerConv
from pyg_hep.nn import ViewAttentionConv
from pyg_hep.ops import knn_graph

x, pos = torch.randn(100, 16), 10 * torch.rand(100, 2)
edge_index = knn_graph(pos, k=8)

trained = TransformerConv(16, 24, heads=4)
conv = ViewAttentionConv(16, 24, heads=4)
conv.load_state_dict(trained.state_dict())
assert torch.allclose(conv(x, edge_index), trained(x, edge_index), atol=1e-5)

assert ViewAttentionConv(16, 24, heads=4, pos_dim=2)(x, edge_index, pos=pos).shape == (100, 96)
