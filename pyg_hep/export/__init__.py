"""Models as single ONNX files, made of standard operators."""

from pyg_hep.export.onnx_file import to_onnx

__all__ = ["to_onnx"]
