"""Files of events as PyG data sets."""

from pyg_hep.data.collate import in_file_order, to_batch, to_event, with_hit_attributes
from pyg_hep.data.dataset import EventDataset, cut_into_runs
from pyg_hep.data.opening import Source, expand_paths, open_dataset
from pyg_hep.data.stream import ShuffledBatches, Step

__all__ = [
    "EventDataset",
    "ShuffledBatches",
    "Source",
    "Step",
    "cut_into_runs",
    "expand_paths",
    "in_file_order",
    "open_dataset",
    "to_batch",
    "to_event",
    "with_hit_attributes",
]
