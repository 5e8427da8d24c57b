"""PyPI's NuGraph2 at its published size, as a peer for time and memory on wire chambers.

It needs `pip install nugraph==24.7.1 mpich psutil "pynvml<12"`. Its weights stay untrained,
which changes neither figure. Its graphs are built beforehand, so only its network is timed.
"""

from typing import Any

import numpy as np
import torch
from nugraph.models import NuGraph2
from scipy.spatial import Delaunay, KDTree
from torch_geometric.data import HeteroData
from torch_geometric.utils import to_undirected

from pyg_hep.geometry import DETECTORS
from pyg_hep.schema import WIRE_VIEWS

COLLECTION = WIRE_VIEWS[-1]


def network() -> NuGraph2:
    """With its default widths and five iterations."""
    return NuGraph2(planes=list(WIRE_VIEWS)).eval()


def inputs(event: HeteroData) -> tuple[Any, ...]:
    """The arguments of the network, with a Delaunay graph in each plane.

    Our files have no space points. So each collection hit stands for one, which is joined to the
    hit that is nearest in time in each plane.
    """
    x, plane_edges, nexus_edges, batch = {}, {}, {}, {}
    times = event[COLLECTION].pos[:, :1].numpy()
    for view in WIRE_VIEWS:
        hits = event[view]
        pos = hits.pos * torch.tensor(DETECTORS["microboone"].pitch)
        features = torch.column_stack([pos, hits.x, hits.rms])
        x[view] = (features - features.mean(dim=0)) / features.std(dim=0)
        corners = torch.from_numpy(Delaunay(pos.numpy()).simplices).long()
        plane_edges[view] = to_undirected(torch.stack([corners, corners.roll(1, 1)]).flatten(1))
        nearest = KDTree(hits.pos[:, :1].numpy()).query(times)[1]
        nexus_edges[view] = torch.from_numpy(np.stack([nearest, np.arange(len(times))]))
        batch[view] = torch.zeros(len(pos), dtype=torch.long)
    return x, plane_edges, nexus_edges, torch.empty(len(times), 0), batch
