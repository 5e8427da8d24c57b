import numpy as np
import pyg_hep
from pyg_hep.io import Reader


@pyg_hep.register_reader
class Dots(Reader):
    """After its mark, every event has four hits of (view, plane, cell, value) bytes."""

    format, views = "dots", ("top", "side")

    @classmethod
    def recognizes(cls, file):
        return file.read_bytes(0, 4) == b"DOTS"  # for HDF5: "dots" in file.names()

    def __init__(self, file, options):
        super().__init__(file, options)
        self.set_events(np.full((file.path.stat().st_size - 4) // 16, 4))

    def read(self, first, last):
        stored = self.file.read_bytes(4 + 16 * first, 16 * (last - first))
        rows = np.frombuffer(stored, np.uint8).reshape(-1, 4)
        return {}, {"view": rows[:, 0], "pos": rows[:, 1:3], "x": rows[:, 3]}


with open("mine.dots", "wb") as file:
    file.write(b"DOTS" + bytes([0, 5, 6, 9, 1, 5, 2, 7] * 6))
assert pyg_hep.info("mine.dots")["hits_by_view"] == {"top": 6, "side": 6}
