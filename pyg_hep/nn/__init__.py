"""Layers for any PyG model. They take tensors and know no detector."""

from pyg_hep.nn.deep_sets_score_net import DeepSetsScoreNet
from pyg_hep.nn.diffusion_head import DiffusionHead
from pyg_hep.nn.inter_view_attention import InterViewAttention
from pyg_hep.nn.segmentation_head import SegmentationHead, SegmentationOutput
from pyg_hep.nn.set_attention_conv import SetAttentionConv
from pyg_hep.nn.view_attention_conv import ViewAttentionConv
from pyg_hep.nn.voxel_pool import VoxelPool
from pyg_hep.nn.voxel_unpool import VoxelUnpool

__all__ = [
    "DeepSetsScoreNet",
    "DiffusionHead",
    "InterViewAttention",
    "SegmentationHead",
    "SegmentationOutput",
    "SetAttentionConv",
    "ViewAttentionConv",
    "VoxelPool",
    "VoxelUnpool",
]
