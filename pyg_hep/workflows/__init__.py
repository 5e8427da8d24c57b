"""Whole jobs, from files to files. Each is a name in `pyg_hep`, and has a command."""
