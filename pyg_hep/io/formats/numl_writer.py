"""Writes simulated events as NuML's tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.hdf5_writer import HDF5Writer

__all__ = ["FORMAT_VERSION", "NumlWriter", "Tables"]

FORMAT_VERSION = 1

Tables = dict[str, dict[str, NDArray]]
"""One event's columns, by table and by name."""


class NumlWriter(HDF5Writer):
    """Appends events to a new file, and numbers them from 0 in run 1."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, FORMAT_VERSION)
        self._events = 0

    def append(self, events: Sequence[Tables]) -> None:
        """Add events, which all have the same tables and columns."""
        self.require_readable([len(event["hit_table"]["hit_id"]) for event in events])
        number = self._events + np.arange(len(events))
        for table, columns in events[0].items():
            for name in columns:
                rows = np.concatenate([event[table][name] for event in events])
                self.extend(f"{table}/{name}", rows.reshape(len(rows), -1))
            counts = [len(event[table][name]) for event in events]
            keys = np.column_stack([np.ones_like(number), np.zeros_like(number), number])
            self.extend(f"{table}/event_id", keys.astype(np.int32).repeat(counts, axis=0))
            # NuML's own readers find an event's rows by this index.
            self.extend(f"{table}/event_id.seq_cnt", np.column_stack([number, counts]))
        self._events += len(events)
