import torch
from pyg_hep.nn import SegmentationHead
from pyg_hep.ops import cluster_embeddings

logits, features = SegmentationHead(32, num_classes=6, prong_channels=17)(torch.randn(100, 32))
prong = cluster_embeddings(features[:, :16], score=features[:, 16], radius=2.0)
assert logits.shape == (100, 6) and prong.shape == (100,)
