"""Numba kernels on NumPy arrays. Each equals a plain-torch definition in `pyg_hep.ops`."""
