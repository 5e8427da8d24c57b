import torch
from pyg_hep.nn import VoxelPool

x, pos = torch.tensor([[1.0], [3.0], [10.0]]), torch.tensor([[0.0, 0.0], [1.0, 3.0], [5.0, 0.0]])
pooled, barycentre, batch, assignment = VoxelPool(size=4)(x, pos)
assert pooled.tolist() == [[2], [10]]
assert barycentre.tolist() == [[0.5, 1.5], [5, 0]]
assert assignment.tolist() == [0, 0, 1]
