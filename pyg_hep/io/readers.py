"""Recognises a file by its content."""

from pyg_hep.io.epic_cells import EpicCellsFile
from pyg_hep.io.epic_images import EpicImagesFile
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.nova_sparse import NovaSparseFile
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.showers import ShowerFile

__all__ = ["Reader", "open_reader"]

Reader = NovaSparseFile | ShowerFile

_READERS = (NovaSparseFile, EpicCellsFile, EpicImagesFile)


def open_reader(path: PathLike) -> Reader:
    """The reader for the layout whose marker, a dataset's name, the file has."""
    file = HDF5File(path)
    names = file.names()
    for reader in _READERS:
        if reader.marker in names:
            return reader(file)
    expected = ", ".join(f"{reader.marker} ({reader.format})" for reader in _READERS)
    found = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
    raise file.error(
        f"not a file of events: expected one of {expected}, but it holds {found or 'nothing'}"
    )
