"""NOvA's own HDF5 files, whose dense maps have a row a slice."""

from numpy.typing import NDArray

from pyg_hep.io.formats.dense_maps import DenseMaps
from pyg_hep.io.formats.pixel_maps import NOVA_SHAPE
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import NOVA_CODES
from pyg_hep.io.options import ReadOptions

__all__ = ["NovaNativeFile"]

_GROUP = "rec.training.cvnmaps"
_VALUE = "cvnmap"
_TRUTH = ("cvnlabmap", "cvnobjmap")
_KEYS = "run", "subrun", "cycle", "evt", "subevt"


class NovaNativeFile(DenseMaps):
    """No key alone is unique, so `event_id` is the row, and the keys travel beside it."""

    format = "NOvA native"
    file: HDF5File

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It has the group of maps or, if it was trimmed, the maps at the top level."""
        return not {_GROUP, _VALUE}.isdisjoint(file.names())

    def __init__(self, file: HDF5File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._group = f"{_GROUP}/" if _GROUP in file.names() else "/"
        names = file.names(self._group)
        lengths = {}
        for name in _VALUE, *(name for name in _TRUTH if name in names):
            shape = file.shape(self._group + name)
            if shape[1:] not in (NOVA_SHAPE, (NOVA_SHAPE.size,)):
                raise file.error(
                    f"expected {name} as (slices, {NOVA_SHAPE.size}), which is {NOVA_SHAPE} "
                    f"pixels, but its shape is {shape}"
                )
            lengths[name] = shape[0]
        self._keys = [key for key in _KEYS if key in names]
        slices = file.common_length([self._group + key for key in self._keys], **lengths)
        label, prong = (name if name in names else None for name in _TRUTH)
        self.open_maps(slices, NOVA_SHAPE, _VALUE, label, prong, NOVA_CODES)

    def maps(self, name: str, first: int, last: int) -> NDArray:
        """Rows of a dataset."""
        return self.file.read(self._group + name, first, last)

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The hits, and each slice's keys."""
        keys = {k: self.file.integers(self._group + k, first, last).ravel() for k in self._keys}
        return keys, super().read(first, last)[1]
