import torch
from torch_geometric.data import HeteroData
from pyg_hep.nn import InterViewAttention
from pyg_hep.transforms import ViewGraph

data = HeteroData()
for view in "u", "v", "w":
    data[view].x, data[view].pos = torch.randn(50, 8), 20 * torch.rand(50, 2)  # wire, time

data = ViewGraph(k=8, shared_axis=1)(data)  # between views, only time measures distance
layer = InterViewAttention(8, 16, data.node_types, heads=2)
out = layer(data.x_dict, data.edge_index_dict, data.pos_dict)
assert out["w"].shape == (50, 32)
