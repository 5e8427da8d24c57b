"""`python -m pyg_hep` is `pyg-hep`."""

from pyg_hep.cli import program

if __name__ == "__main__":
    raise SystemExit(program())
