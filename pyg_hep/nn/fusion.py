"""Decides when a layer may skip its per-edge messages."""

from torch_geometric.nn import MessagePassing

__all__ = ["can_fuse"]


def can_fuse(layer: MessagePassing) -> bool:
    """Whether the fused op gives what `propagate` would, with nobody watching the messages.

    PyG's own test looks only at `explain`, so it would skip hooks and ignore `aggr` and `flow`.
    """
    watched = (
        layer.explain
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )
    summed = layer.aggr in ("add", "sum") and layer.flow == "source_to_target"
    return bool(layer.fuse and summed and not watched)
