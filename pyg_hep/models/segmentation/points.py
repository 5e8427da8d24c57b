"""The hits or voxels of all views as one table, so that views can share a layer call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, HeteroData

from pyg_hep import ops
from pyg_hep.errors import InputError
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import batch_or_zeros
from pyg_hep.transforms import view_edges

__all__ = ["Points", "join_views"]


def join_views(data: HeteroData, views: Sequence[str], name: str) -> Tensor:
    """The attribute `name` of every hit, view after view."""
    return torch.cat([data[view][name] for view in views])


@dataclass(frozen=True)
class Points:
    """Where the nodes are. Rows come view after view."""

    pos: Tensor
    group: Tensor
    """`view * num_events + event`."""
    views: tuple[str, ...]
    num_events: int

    @classmethod
    def from_data(cls, data: HeteroData, views: tuple[str, ...], like: Tensor) -> Points:
        """The hits of one event or of a batch, on the device and in the precision of `like`."""
        if sorted(data.node_types) != sorted(views):
            raise InputError(
                f"the model expects the views {', '.join(views)}, "
                f"but the data has {', '.join(data.node_types) or 'none'}"
            )
        events = data.num_graphs if isinstance(data, Batch) else 1
        groups = []
        for number, view in enumerate(views):
            store = data[view]
            shapes = [tuple(store[key].shape) if key in store else None for key in ("pos", "x")]
            hits = shapes[0][0] if shapes[0] else 0
            if shapes != [(hits, 2), (hits, 1)]:
                raise InputError(
                    f"expected pos (N, 2) and x (N, 1) in view {view}, "
                    f"got {shapes[0]} and {shapes[1]}"
                )
            event = store.batch if isinstance(data, Batch) else None
            groups.append(batch_or_zeros(event, store.pos) + number * events)
        pos = join_views(data, views, "pos").to(at_least_float32(like))
        return cls(pos, torch.cat(groups).to(like.device), views, events)

    @cached_property
    def event(self) -> Tensor:
        """The event of each row."""
        return self.group - self.view * self.num_events

    @cached_property
    def view(self) -> Tensor:
        """The view number of each row."""
        return self.group // self.num_events

    @cached_property
    def sizes(self) -> list[int]:
        """Rows in each view."""
        return ops.segment_sum(torch.ones_like(self.view), self.view, len(self.views)).tolist()

    def at(self, pos: Tensor, group: Tensor) -> Points:
        """Other nodes of the same views and events."""
        return Points(pos, group, self.views, self.num_events)

    def with_view(self, table: Tensor) -> Tensor:
        """A table with one row per node, and the view number as one more column."""
        return torch.cat([table, self.view.unsqueeze(1)], dim=1)

    def event_mean(self, rows: Tensor) -> Tensor:
        """The mean of each event's rows, over all its views. An event with none gets 0."""
        return ops.segment_mean(rows, self.event, self.num_events)

    def reduced(self, reduce: Callable[..., Tensor], rows: Tensor, index: Tensor) -> Tensor:
        """Give each row an `ops.segment_` reduction over its `event` or its `group`."""
        return reduce(rows, index, self.num_groups).index_select(0, index)

    @property
    def num_groups(self) -> int:
        """Views times events."""
        return len(self.views) * self.num_events

    def by_view(self, rows: Tensor) -> dict[str, Tensor]:
        """Split a tensor with one row per node."""
        return dict(zip(self.views, rows.split(self.sizes), strict=True))

    def edges(self, k: int, mix_views: bool) -> dict[tuple[str, str, str], Tensor]:
        """The graphs for `InterViewAttention`."""
        pos = self.by_view(self.pos)
        event = self.by_view(self.event)
        return view_edges(pos, k, event, inter_view_k=k if mix_views else 0)

    def nearest_in_view(self, k: int) -> Tensor:
        """Edges to each row from the `k` nearest in its view, itself included."""
        return ops.knn_graph(self.pos, k, self.group, loop=True)

    def nearest_in_other_views(self, k: int, dims: int = 1) -> Tensor:
        """Edges to each row from the `k` nearest in each other view, by the first `dims` axes."""
        others = range(1, len(self.views))
        asked = torch.cat([(self.group + n * self.num_events) % self.num_groups for n in others])
        if len(others) == 1:
            return ops.knn(self.pos, self.pos, k, self.group, asked, dims=dims).flip(0)
        row = torch.arange(self.pos.size(0), device=self.pos.device).repeat(len(others))
        query, source = ops.knn(
            self.pos, self.pos.index_select(0, row), k, self.group, asked, dims=dims
        ).unbind()
        return torch.stack([source, ops.look_up(row, query)])

    def pooled(self, pool: nn.Module, x: Tensor) -> tuple[Tensor, Points, Tensor]:
        """A `VoxelPool` on each view and event: the features, the voxels and the assignment."""
        x, pos, group, assignment = pool(x, self.pos, self.group)
        return x, self.at(pos, group), assignment
