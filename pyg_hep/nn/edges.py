"""The forms in which PyG's layers take a graph: kinds of adjacency, and bipartite pairs."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import ptr2index

__all__ = ["as_pair", "plain_edges"]


def as_pair[Side: (Tensor, int)](sides: Side | tuple[Side, Side]) -> tuple[Side, Side]:
    """A (source, target) pair. A single value stands for both."""
    return sides if isinstance(sides, (tuple, list)) else (sides, sides)


def plain_edges(adjacency: Any, flow: str = "source_to_target") -> tuple[Tensor, Tensor | None]:
    """The (2, E) indices in their stored order, and a sparse matrix's values.

    As everywhere in PyG, a sparse matrix is transposed: its rows are the targets.
    """
    if isinstance(adjacency, EdgeIndex):
        return adjacency.as_tensor(), None
    if isinstance(adjacency, Tensor) and adjacency.layout == torch.strided:
        return adjacency, None
    if flow != "source_to_target":
        raise ValueError("expected no sparse matrix with a reversed flow; transpose it instead")
    if not isinstance(adjacency, Tensor):  # torch-sparse's SparseTensor
        target, source, values = adjacency.coo()
    elif adjacency.layout == torch.sparse_coo:
        target, source = adjacency._indices()
        values = adjacency.values() if adjacency.is_coalesced() else adjacency._values()
    elif adjacency.layout == torch.sparse_csr:
        target = ptr2index(adjacency.crow_indices())
        source = adjacency.col_indices()
        values = adjacency.values()
    elif adjacency.layout == torch.sparse_csc:
        target = adjacency.row_indices()
        source = ptr2index(adjacency.ccol_indices())
        values = adjacency.values()
    else:
        raise ValueError(f"expected a COO, CSR or CSC matrix, got {adjacency.layout}")
    return torch.stack([source, target]), values
