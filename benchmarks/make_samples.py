"""Cut the bundled samples from the first events of three validation files.

python benchmarks/make_samples.py nova_validation.h5 calorimeter_validation.h5 argon_validation.h5
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from pyg_hep.io.outputs import atomic_file

SAMPLES = Path(__file__).parents[1] / "pyg_hep" / "pretrained" / "samples"
EVENTS, SHOWERS, ARGON_EVENTS = 400, 400, 24


def copy_rows(source: str, name: str, rows: Callable[[h5py.Dataset], int]) -> None:
    """Copy the first rows of every dataset."""
    with (
        h5py.File(source) as old,
        atomic_file(SAMPLES / name, [source]) as scratch,
        h5py.File(scratch, "w") as new,
    ):

        def copy(key: str, item: h5py.Dataset | h5py.Group) -> None:
            if isinstance(item, h5py.Dataset):
                new.create_dataset(key, data=item[: rows(item)], compression="gzip", shuffle=True)

        old.visititems(copy)


def numl_rows(dataset: h5py.Dataset) -> int:
    """Each of NuML's tables has an index, with a row an event, that counts its rows."""
    index = dataset.parent["event_id.seq_cnt"]
    return ARGON_EVENTS if dataset == index else int(index[:ARGON_EVENTS, 1].sum())


def main() -> None:
    """Write the samples into the package."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nova")
    parser.add_argument("calorimeter")
    parser.add_argument("argon")
    args = parser.parse_args()
    with h5py.File(args.nova) as file:
        starts = np.flatnonzero(np.diff(file["cvnmap_index"][:, 0])) + 1
    copy_rows(args.nova, "nova.h5", lambda _: starts[EVENTS - 1])
    copy_rows(args.calorimeter, "calorimeter.h5", lambda _: SHOWERS)
    copy_rows(args.argon, "argon.h5", numl_rows)


if __name__ == "__main__":
    main()
