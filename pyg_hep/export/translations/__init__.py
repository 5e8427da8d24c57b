"""The form that each `translatable` function takes in an export. Importing this registers them."""

from pyg_hep.export.translations import generation

__all__ = ["generation"]
