import torch
from pyg_hep import diffusion
from pyg_hep.nn import DeepSetsScoreNet, DiffusionHead

body, head = DeepSetsScoreNet(4, 1, width=32, blocks=2), DiffusionHead(32, 4)
points, t, momentum = torch.randn(30, 4), torch.rand(1), torch.ones(1, 1)
noisy, velocity = diffusion.perturb(points, t, torch.randn_like(points))
diffusion.velocity_loss(head(body(noisy, t, momentum)), velocity).backward()
