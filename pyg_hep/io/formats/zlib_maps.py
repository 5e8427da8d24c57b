"""DUNE's CVN images: one event a file, as a zlib stream of bytes in (view, wire, tick) order."""

import zlib

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.formats.dense_maps import DenseMaps
from pyg_hep.io.formats.pixel_maps import MapShape
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.options import ReadOptions

__all__ = ["ZlibMapsFile"]

_DEFAULT_SHAPE = (3, 500, 500)
_MAX_PIXELS = 1 << 28


class ZlibMapsFile(DenseMaps):
    """The stream states no shape, so any other than DUNE's needs the option `shape`."""

    format = "DUNE CVN images"

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It starts with a zlib header."""
        return file.read_bytes(0, 2) in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        shape = MapShape(*(options.shape or _DEFAULT_SHAPE))
        if shape.size > _MAX_PIXELS:
            raise file.error(f"the shape {shape} is over the limit of {_MAX_PIXELS:,} pixels")
        self.open_maps(1, shape, "value")

    def maps(self, name: str, first: int, last: int) -> NDArray:
        """The one event, or none."""
        size = self._shape.size
        stream = zlib.decompressobj()
        if first == last:
            return np.empty((0, size), np.uint8)
        with self.file.reporting_damage():
            pixels = stream.decompress(self.file.read_bytes(), size + 1)
        if len(pixels) <= size and (not stream.eof or stream.unused_data):
            raise self.file.error("the zlib stream is truncated, or other bytes follow it")
        if len(pixels) != size:
            found = f"{len(pixels):,}" if stream.eof else f"over {size:,}"
            raise self.file.error(
                f"holds {found} bytes, which is not {self._shape} pixels; "
                f"give --shape VIEWS WIRES TICKS"
            )
        return np.frombuffer(pixels, np.uint8)[None]
