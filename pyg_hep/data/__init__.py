"""Files of events as PyG data sets."""

from pyg_hep.data.collate import (
    file_order,
    to_batch,
    to_event,
    with_event_attributes,
    with_hit_attributes,
)
from pyg_hep.data.dataset import EventDataset, open_dataset
from pyg_hep.data.stream import ShuffledBatches, Step
from pyg_hep.io.opening import Source

__all__ = [
    "EventDataset",
    "ShuffledBatches",
    "Source",
    "Step",
    "file_order",
    "open_dataset",
    "to_batch",
    "to_event",
    "with_event_attributes",
    "with_hit_attributes",
]
