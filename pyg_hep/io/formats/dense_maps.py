"""Dense pixel maps, in which each pixel that is not zero is a hit."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.formats.pixel_maps import MapShape
from pyg_hep.io.labels import Labels, view_names
from pyg_hep.io.numbers import as_floats, as_integers
from pyg_hep.io.reader import Reader

__all__ = ["DenseMaps"]

_READ_PIXELS = 1 << 21


class DenseMaps(Reader):
    """A layout says how to get its maps, and calls `open_maps`."""

    def open_maps(
        self,
        events: int,
        shape: MapShape,
        value: str,
        label: str | None = None,
        prong: str | None = None,
        labels: Labels | None = None,
    ) -> None:
        """Count the hits. The names are those of the maps; prongs count from 1, and 0 is none."""
        self._shape = shape
        self._value = value
        self._label = label
        self._prong = prong
        self.geometry = shape.geometry
        self.views = view_names(shape.views, self)
        self._labels = (labels or Labels.numbered(())).chosen(self)
        self.classes = self._labels.classes
        self._step = max(_READ_PIXELS // shape.size, 1)
        self.count_hits(events, self._step, self._count)

    @abstractmethod
    def maps(self, name: str, first: int, last: int) -> NDArray:
        """The maps of these events, as stored."""

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The hits by view, and then in the maps' order."""
        truth = [name for name in (self._label, self._prong) if name is not None]
        pieces = []
        for start in range(first, max(last, first + 1), self._step):
            events = start, min(start + self._step, last)
            values = self.maps(self._value, *events).reshape(-1)
            lit = np.flatnonzero(values != 0)
            others = [self.maps(name, *events).reshape(-1)[lit] for name in truth]
            pieces.append((lit % self._shape.size, values[lit], *others))
        pixel, value, *others = map(np.concatenate, zip(*pieces, strict=True))
        hits = self._shape.hits_of_pixels(pixel) | {"x": as_floats(value)}
        stored = {n: as_integers(rows, n, self.file) for n, rows in zip(truth, others, strict=True)}
        if self._label is not None:
            hits["y"] = self._labels.of(stored[self._label], self, first, self._label)
        if self._prong is not None:
            hits["prong"] = stored[self._prong] - 1
        return {}, hits

    def _count(self, first: int, last: int) -> NDArray:
        # Along an axis NumPy would count several times slower.
        return np.array([np.count_nonzero(maps) for maps in self.maps(self._value, first, last)])
