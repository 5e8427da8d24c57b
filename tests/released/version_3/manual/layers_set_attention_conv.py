import torch
from pyg_hep.nn import SetAttentionConv
from pyg_hep.ops import SetLayout

x, batch = torch.randn(130, 16), torch.repeat_interleave(torch.tensor([100, 5, 25]))
conv = SetAttentionConv(16, 8, heads=2)
out = conv(x, batch)
assert torch.allclose(out[batch == 1], conv(x[batch == 1]), atol=1e-5)

layout = SetLayout.from_batch(batch)  # layers on the same sets can share this
assert torch.equal(conv(x, batch, layout=layout), out)
