"""Operations on hits. Each has a plain-torch definition; some also have a CPU kernel."""

from pyg_hep.ops.attention import attention_messages, neighbor_attention
from pyg_hep.ops.backend import plain_torch
from pyg_hep.ops.choice import choose, summed_terms
from pyg_hep.ops.cluster import cluster_embeddings
from pyg_hep.ops.free_cells import snap_to_free_cells
from pyg_hep.ops.linkage import average_linkage
from pyg_hep.ops.neighbors import knn, knn_graph
from pyg_hep.ops.position import local_image, relative_position, relative_position_channels
from pyg_hep.ops.replay import replay_reads
from pyg_hep.ops.segments import look_up, segment_max, segment_mean, segment_softmax, segment_sum
from pyg_hep.ops.sets import SetLayout, set_attention, set_pairs
from pyg_hep.ops.voxel import VoxelAssignment, assign_voxels

__all__ = [
    "SetLayout",
    "VoxelAssignment",
    "assign_voxels",
    "attention_messages",
    "average_linkage",
    "choose",
    "cluster_embeddings",
    "knn",
    "knn_graph",
    "local_image",
    "look_up",
    "neighbor_attention",
    "plain_torch",
    "relative_position",
    "relative_position_channels",
    "replay_reads",
    "segment_max",
    "segment_mean",
    "segment_softmax",
    "segment_sum",
    "set_attention",
    "set_pairs",
    "snap_to_free_cells",
    "summed_terms",
]
