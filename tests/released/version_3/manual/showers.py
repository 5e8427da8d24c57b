import pyg_hep

model = pyg_hep.load_model("epic-showers")  # or "epic-fpcd"
showers = model.generate(momentum=[5, 20, 100], theta=17, phi=45, seed=1)  # a PyG Batch
print(model.grid, model.particles.limits())
print(showers[2]["cell"].pos, showers[2]["cell"].x)  # mm and GeV

import torch
from pyg_hep import diffusion


def velocity(x_t, t):  # exact, for data that are always 3
    return diffusion.velocity_towards(torch.full_like(x_t, 3.0), x_t, t)


samples = diffusion.second_order(velocity, torch.randn(100, 2), diffusion.uniform_times(16))
assert torch.allclose(samples, torch.tensor(3.0), atol=1e-4)
