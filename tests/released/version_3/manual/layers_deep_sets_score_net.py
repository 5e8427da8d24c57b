import torch
from pyg_hep.nn import DeepSetsScoreNet

x, batch = torch.randn(30, 4), torch.repeat_interleave(torch.tensor([10, 20]))
t, momentum = torch.rand(2), torch.tensor([[1.0], [2.0]])
assert DeepSetsScoreNet(4, 1, width=32, blocks=2)(x, t, momentum, batch).shape == (30, 32)
