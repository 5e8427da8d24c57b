"""Tables with one row per hit: CSV, Parquet, or columns in memory."""

from pyg_hep.io.formats.tables.arrow_files import CsvFile, ParquetFile
from pyg_hep.io.formats.tables.hit_table import Column, HitTable
from pyg_hep.io.formats.tables.writer import TableWriter

__all__ = ["Column", "CsvFile", "HitTable", "ParquetFile", "TableWriter"]
