"""Each reader against its bare library, on one thread.

python benchmarks/reading.py [--large N] [--formats NAME ...]

The bundled events are repeated to fill a small and a large file of each layout. Our time covers
opening the file and reading it into `Batch` objects of 256 events. The library's covers opening it
and reading the same columns whole, or in pieces of 4,096 rows where a row is an event.
"""

import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import layouts
import numpy as np
import torch
from measure import argument_parser, median_seconds, print_row, print_table, verdict

import pyg_hep

BATCH, SMALL, TARGET = 256, 1000, 3
DATASET_2 = [(list(4.65 * np.arange(10)), 16)] * 45
UNUSED = "hit_table/rms", "primary/pdg"
# Of the large size: their events are this much more costly to store.
SHARES = {"NOvA native": 0.25, "CaloChallenge": 0.1, "DUNE CVN images": 0.005}
EXTRAS = {"EDM4hep": "uproot", "CSV": "pyarrow", "Parquet": "pyarrow"}


def sample(name: str, events: int) -> Any:
    """The bundled events, over and over in random order."""
    bundled = pyg_hep.open_dataset(pyg_hep.sample_path(name))
    return bundled.columns(np.random.default_rng(0).integers(len(bundled), size=events))


def hits(events: int, views: int = 2) -> layouts.Columns:
    """With three views, every third hit moves to the last."""
    found = sample("nova", events)
    along, across = found.hits["pos"].astype(np.int32).T
    view = (
        np.where(np.arange(len(along)) % 3 == 2, views - 1, found.hits["view"])
        if views > 2
        else found.hits["view"]
    )
    code = np.array([0, 2, 1, 3, 7, 5, 4])[found.hits["y"]]
    columns = {
        "event": found.event,
        "view": view.astype(np.int32),
        "along": along,
        "across": across,
    }
    return columns | {
        "value": found.hits["x"][:, 0],
        "code": code,
        "prong": found.hits["prong"] + 1,
    }


def cells(events: int) -> tuple[layouts.Columns, np.ndarray]:
    """The cells and the particles."""
    found = sample("calorimeter", events)
    columns = {"event": found.event, "energy": found.hits["x"][:, 0]}
    particles = np.c_[found.events["momentum"], found.events["theta"], np.zeros(events)]
    return columns | dict(zip("xyz", found.hits["pos"].T, strict=True)), particles


def read_hdf5(path: Path) -> None:
    """Every dataset that our reader needs."""

    def read(name: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset) and name not in UNUSED:
            step = 4096 if entry.size > 100 * len(entry) else len(entry)
            for start in range(0, len(entry), step):
                entry[start : start + step]

    with h5py.File(path) as file:
        file.visititems(read)


def read_root(path: Path) -> None:
    """Every branch but uproot's counters."""
    import uproot

    with uproot.open(path, handler=uproot.MemmapSource, array_cache=None) as file:
        file["events"].arrays(filter_name=["Hits.*", "MCParticles.*"])


def read_table(path: Path) -> None:
    """Into an Arrow table."""
    from pyarrow import csv, parquet

    if path.suffix == ".csv":
        csv.read_csv(path, csv.ReadOptions(use_threads=False))
    else:
        parquet.ParquetFile(path, pre_buffer=False).read(use_threads=False)


def read_streams(paths: list[Path]) -> None:
    """Into bytes."""
    for path in paths:
        zlib.decompress(path.read_bytes())


def in_hdf5(make: Callable[[int], layouts.Columns]) -> tuple[Callable, Callable]:
    """A writer and a bare reader."""
    return lambda folder, events: layouts.hdf5(folder / "events.h5", make(events)), read_hdf5


def in_table(name: str) -> tuple[Callable, Callable]:
    """A writer and a bare reader."""
    return lambda folder, n: layouts.table(folder / name, layouts.hit_table(hits(n))), read_table


FORMATS: dict[str, tuple[Callable, Callable]] = {
    "NOvA sparse": in_hdf5(lambda n: layouts.nova_sparse(hits(n))),
    "DUNE sparse": in_hdf5(lambda n: layouts.dune_sparse(hits(n, 3))),
    "NOvA native": in_hdf5(lambda n: layouts.nova_native(hits(n))),
    "NuML": in_hdf5(lambda n: layouts.numl(hits(n, 3))),
    "ePIC cells": in_hdf5(lambda n: layouts.epic_cells(*cells(n))),
    "ePIC generated": in_hdf5(lambda n: layouts.epic_generated(*cells(n))),
    "ePIC images": in_hdf5(lambda n: layouts.epic_images(*cells(n))),
    "CaloChallenge": in_hdf5(lambda n: layouts.calo_challenge(DATASET_2, n)),
    "step2point": in_hdf5(lambda n: layouts.step2point(*cells(n), steps=10)),
    "EDM4hep": (lambda to, n: layouts.root(to / "a.root", layouts.edm4hep(*cells(n))), read_root),
    "CSV": in_table("hits.csv"),
    "Parquet": in_table("hits.parquet"),
    "DUNE CVN images": (lambda folder, n: layouts.zlib_images(folder, hits(n, 3)), read_streams),
}


def read_batches(source: Any, binning: Path) -> None:
    """What a user's loop over a file does."""
    events = pyg_hep.open_dataset(source, binning=binning)
    for first in range(0, len(events), BATCH):
        events.batch(np.arange(first, min(first + BATCH, len(events))))


def main() -> None:
    """Print a row for each format."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("--large", type=int, default=40_000, metavar="N", help="events (default: 40000)")
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS, metavar="NAME")
    args = parser.parse_args()
    torch.set_num_threads(1)
    columns = "events; ms; ours over the library's"
    print_table(f"Format; Small: {columns}; Large: {columns}; Target")
    for name in args.formats:
        if not find_spec(EXTRAS.get(name, "h5py")):
            print_row([name, f"needs {EXTRAS[name]}"])
            continue
        (write, bare), row, ratios = FORMATS[name], list[str](), []
        for size in SMALL, args.large:
            with tempfile.TemporaryDirectory() as folder:
                source = write(Path(folder), events := max(int(size * SHARES.get(name, 1)), 10))
                xml = layouts.binning_xml(Path(folder, "binning.xml"), DATASET_2)
                ours, theirs = median_seconds(
                    [partial(read_batches, source, xml), partial(bare, source)]
                )
            ratios.append(ours / theirs)
            row += [f"{events:,}", f"{1000 * ours:,.0f}", f"{ratios[-1]:.1f}"]
        print_row([name, *row, verdict(max(ratios), TARGET, at_most=True)])


if __name__ == "__main__":
    main()
