"""Files as NumPy arrays, one module a format."""
