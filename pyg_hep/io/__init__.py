"""One reader per format, in NumPy. These names are what a reader of your own needs."""

from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.reader import Reader

__all__ = ["HDF5File", "InputFile", "ReadOptions", "Reader"]
