"""Transforms of multi-view events. They work on one `HeteroData` or on a batch."""

from pyg_hep.transforms.augment import RandomMirrorShift
from pyg_hep.transforms.view_graph import KNNGraph, ViewGraph, view_edges

__all__ = ["KNNGraph", "RandomMirrorShift", "ViewGraph", "view_edges"]
