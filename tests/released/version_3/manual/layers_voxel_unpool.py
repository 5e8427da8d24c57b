import torch
from pyg_hep.nn import VoxelPool, VoxelUnpool

x, pos = torch.tensor([[1.0], [3.0], [10.0]]), torch.tensor([[0.0], [1.0], [5.0]])
pooled, _, _, assignment = VoxelPool(size=4)(x, pos)
assert VoxelUnpool()(pooled, assignment, skip=x).tolist() == [[2, 1], [2, 3], [10, 10]]
