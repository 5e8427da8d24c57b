"""Whole jobs, from files to files. Each is exported from `pyg_hep`, and has a command."""
