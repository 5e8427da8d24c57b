"""Each op or layer beside its peers, with the same arguments and weights."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from layer_inputs import Cloud
from scipy.spatial import cKDTree
from torch import Tensor, nn
from torch_geometric.nn import HeteroConv, TransformerConv, avg_pool_x
from torch_geometric.utils import to_dense_batch

from pyg_hep import ops
from pyg_hep.nn import InterViewAttention, SetAttentionConv, ViewAttentionConv, VoxelPool
from pyg_hep.transforms import view_edges

K, HEADS, VOXEL = 8, 4, 4.0
_EVENT_GAP = 1e5


class Contest(NamedTuple):
    """Jobs to time. `comparable` maps any of their results to a tensor that all must agree on."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    comparable: Callable[[Any], Tensor] = lambda result: result


def _job(layer: nn.Module, backward: bool, x: Any, *graph: Any) -> Callable[[], Tensor]:
    """Gives the output, or with `backward` the input's gradient. Weights get theirs too."""
    inputs = list(x.values()) if isinstance(x, dict) else [x]

    def run() -> Tensor:
        with torch.set_grad_enabled(backward):
            out = layer(x, *graph)
        outputs = [out[view] for view in x] if isinstance(x, dict) else [out]
        if not backward:
            return outputs[0]
        wanted = [*inputs, *layer.parameters()]
        return torch.autograd.grad(outputs, wanted, inputs, allow_unused=True)[0]

    return run


def _features(pos: Tensor, width: int) -> Tensor:
    return torch.randn(len(pos), width, device=pos.device, requires_grad=True)


def view_attention(cloud: Cloud, width: int, backward: bool = False) -> Contest:
    """Attention over the k nearest hits."""
    x, edges = _features(cloud.pos, width), ops.knn_graph(cloud.pos, K, cloud.batch)
    ours, peer = (
        kind(width, width // HEADS, HEADS, root_weight=False).to(x.device)
        for kind in (ViewAttentionConv, TransformerConv)
    )
    ours.load_state_dict(peer.state_dict())
    peers = {"TransformerConv": _job(peer, backward, x, edges)}
    return Contest(_job(ours, backward, x, edges), peers)


def inter_view_attention(cloud: Cloud, width: int, backward: bool = False) -> Contest:
    """Attention within and between two views."""
    views = {"u": cloud.of_view(0), "v": cloud.of_view(1)}
    pos, batch = ({name: view[n] for name, view in views.items()} for n in range(2))
    edges = view_edges(pos, K, None if cloud.batch is None else batch)  # type: ignore[arg-type]
    x = {name: _features(view[0], width) for name, view in views.items()}
    sizes, device = (width, width // HEADS), cloud.pos.device
    ours = InterViewAttention(*sizes, list(x), HEADS, pos_dim=None, root_weight=False).to(device)
    convs = {key: TransformerConv(*sizes, HEADS, root_weight=False) for key in edges}
    for (source, _, target), conv in convs.items():
        conv.load_state_dict(ours.conv(source, target).state_dict(), strict=False)
    peers = {"HeteroConv": _job(HeteroConv(convs).to(device), backward, x, edges)}
    return Contest(_job(ours, backward, x, edges), peers)


class _PaddedAttention(nn.Module):
    def __init__(self, like: SetAttentionConv, width: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, HEADS, batch_first=True).eval()
        linears = like.lin_query, like.lin_key, like.lin_value
        zeros = torch.zeros(width)
        weights = {
            "in_proj_weight": torch.cat([linear.weight for linear in linears]),
            "in_proj_bias": torch.cat([like.lin_query.bias, zeros, like.lin_value.bias]),
            "out_proj.weight": torch.eye(width),
            "out_proj.bias": zeros,
        }
        self.attention.load_state_dict(weights)

    def forward(self, x: Tensor, batch: Tensor | None) -> Tensor:
        dense, real = to_dense_batch(x, batch)
        padding = None if batch is None else ~real
        out = self.attention(dense, dense, dense, padding, need_weights=False)[0]
        return out[0] if batch is None else out[real]


def set_attention(cloud: Cloud, width: int, backward: bool = False) -> Contest:
    """Attention over all cells of each shower. Only the peer has an output projection."""
    x, ours = _features(cloud.pos, width), SetAttentionConv(width, width // HEADS, HEADS)
    peer = _PaddedAttention(ours, width).to(x.device)
    peers = {"MultiheadAttention": _job(peer, backward, x, cloud.batch)}
    return Contest(_job(ours.to(x.device), backward, x, cloud.batch), peers)


def _torch_cluster(pos: Tensor) -> Any:
    return __import__("torch_cluster") if pos.is_cpu and find_spec("torch_cluster") else None


def _tree(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, skip: int
) -> Tensor:
    """One tree for the whole batch, with events far apart, which is faster than one for each."""
    points, queries = (pos.cpu().numpy().astype(np.float64) for pos in (x, y))
    if batch_x is not None and batch_y is not None:
        points[:, 0] += _EVENT_GAP * batch_x.cpu().numpy()
        queries[:, 0] += _EVENT_GAP * batch_y.cpu().numpy()
    tree = cKDTree(points, balanced_tree=False)
    distance, found = tree.query(queries, K + skip, workers=torch.get_num_threads())
    query, rank = (distance[:, skip:] < _EVENT_GAP / 2).nonzero()
    return torch.from_numpy(np.stack([found[query, rank + skip], query])).to(x.device)


def _summed_distance(x: Tensor, y: Tensor, point: Tensor, query: Tensor) -> Tensor:
    """Peers break ties in other ways, but exact neighbours have the same distances."""
    return y.new_zeros(len(y)).index_add(0, query, (x[point] - y[query]).norm(dim=1))


def knn_graph(cloud: Cloud, _width: int) -> Contest:
    """Each hit's neighbours."""
    pos, batch = cloud.pos, cloud.batch
    peers = {"cKDTree": lambda: _tree(pos, pos, batch, batch, skip=1)}
    if cluster := _torch_cluster(pos):
        peers["torch-cluster"] = lambda: cluster.knn_graph(pos, K, batch)
    return Contest(
        lambda: ops.knn_graph(pos, K, batch),
        peers,
        lambda edges: _summed_distance(pos, pos, *edges),
    )


def knn(cloud: Cloud, _width: int) -> Contest:
    """The neighbours of a point beside each hit."""
    x, y, batch = cloud.pos, cloud.pos + torch.rand_like(cloud.pos), cloud.batch
    peers = {"cKDTree": lambda: _tree(x, y, batch, batch, skip=0).flip(0)}
    if cluster := _torch_cluster(x):
        peers["torch-cluster"] = lambda: cluster.knn(x, y, K, batch, batch)
    return Contest(
        lambda: ops.knn(x, y, K, batch, batch),
        peers,
        lambda pairs: _summed_distance(x, y, *pairs.flip(0)),
    )


def voxel_pool(cloud: Cloud, width: int) -> Contest:
    """The mean of each voxel. Ours also gives barycentres."""
    pos, batch, pool = cloud.pos, cloud.batch, VoxelPool(VOXEL)
    x = _features(pos, width).detach()
    event = pos.new_zeros(len(pos), dtype=torch.long) if batch is None else batch
    size = pos.new_tensor([VOXEL] * pos.size(1) + [1] * (batch is not None))
    origin, cluster = torch.zeros_like(size), _torch_cluster(pos)

    def peer() -> Tensor:
        points = pos if batch is None else torch.cat([pos, batch.unsqueeze(1)], dim=1)
        return avg_pool_x(cluster.grid_cluster(points, size, origin), x, event)[0]

    return Contest(
        lambda: pool(x, pos, batch)[0],
        {"grid_cluster, avg_pool_x": peer} if cluster else {},
        lambda pooled: pooled.sort(dim=0).values,  # voxels are numbered in another order
    )
