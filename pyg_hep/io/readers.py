"""Recognises a file by its content."""

from functools import cache
from importlib.metadata import entry_points

import h5py

from pyg_hep.geometry import FreeCells, Grid
from pyg_hep.io.binned import Binned
from pyg_hep.io.formats.calo_challenge import CaloChallengeFile
from pyg_hep.io.formats.edm4hep import Edm4hepFile
from pyg_hep.io.formats.epic_cells import EpicCellsFile
from pyg_hep.io.formats.epic_generated import EpicGeneratedFile
from pyg_hep.io.formats.epic_images import EpicImagesFile
from pyg_hep.io.formats.nova_native import NovaNativeFile
from pyg_hep.io.formats.nova_sparse import NovaSparseFile
from pyg_hep.io.formats.numl import NumlFile
from pyg_hep.io.formats.step2point import Step2PointFile
from pyg_hep.io.formats.tables import CsvFile, ParquetFile
from pyg_hep.io.formats.zlib_maps import ZlibMapsFile
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.outputs import PathLike
from pyg_hep.io.reader import Reader

__all__ = ["on_grid", "open_reader", "register_reader"]

_BUILT_IN: tuple[type[Reader], ...] = (
    *(NovaSparseFile, NovaNativeFile, NumlFile),
    *(EpicCellsFile, EpicGeneratedFile, EpicImagesFile, CaloChallengeFile, Step2PointFile),
    *(Edm4hepFile, ParquetFile, CsvFile, ZlibMapsFile),
)
_PACKINGS = {
    **dict.fromkeys((b"\xff\xfe", b"\xfe\xff"), "is UTF-16 text; save it as UTF-8"),
    b"\x1f\x8b": "is compressed with gzip; unpack it with gunzip",
    b"BZh": "is compressed with bzip2; unpack it with bunzip2",
    b"\xfd7zXZ": "is compressed with xz; unpack it with unxz",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it with unzstd",
    b"PK\x03\x04": "is a zip archive, as .xlsx and .npz files are; unpack it, or save it as CSV",
}
_registered: list[type[Reader]] = []


def register_reader(reader: type[Reader]) -> type[Reader]:
    """Have `open_dataset` try a subclass of `Reader` before the built-in ones.

    A package can instead list it under the entry point `pyg_hep.readers`, which the command line
    sees too.
    """
    if not (isinstance(reader, type) and issubclass(reader, Reader)):
        raise TypeError(f"expected a subclass of pyg_hep.io.Reader, got {reader!r}")
    _registered.insert(0, reader)
    return reader


def open_reader(path: PathLike, options: ReadOptions) -> Reader:
    """The first reader that recognises the file."""
    file = InputFile(path)
    is_empty = not file.read_bytes(0, 1)
    if h5py.is_hdf5(file.absolute):
        file = HDF5File(path)
    for reader in *_registered, *_installed(), *_BUILT_IN:
        if reader.recognizes(file):
            return reader(file, options)
    if isinstance(file, HDF5File):
        names = file.names()
        found = f"it holds {', '.join(names[:6]) or 'nothing'}{', ...' if names[6:] else ''}"
    else:
        for mark, cause in _PACKINGS.items():
            if file.read_bytes(0, len(mark)) == mark:
                raise file.error(cause)
        found = "it is not HDF5, ROOT, Parquet, or UTF-8 text with a header over rows of numbers"
    formats = ", ".join(reader.format for reader in _BUILT_IN)
    raise file.error(
        "is empty" if is_empty else f"not a file of events: {found}. The formats are {formats}"
    )


def on_grid(reader: Reader) -> Reader:
    """The reader, or its cells summed or cropped to a grid, as its options ask."""
    options = reader.options
    if isinstance(reader.geometry, FreeCells) and options.grid is not None:
        return Binned(reader, options.grid, options.axis)
    if isinstance(reader.geometry, Grid) and options.crop:
        return Binned(reader, reader.geometry, "z")
    return reader


@cache
def _installed() -> list[type[Reader]]:
    return [point.load() for point in entry_points(group="pyg_hep.readers")]
