"""Cut the bundled samples from the first events of two validation files.

python benchmarks/make_samples.py nova_validation.h5 calorimeter_validation.h5
"""

import argparse
from pathlib import Path

import h5py
import numpy as np

from pyg_hep.io.outputs import atomic_file

SAMPLES = Path(__file__).parents[1] / "pyg_hep" / "pretrained" / "samples"
EVENTS, SHOWERS = 400, 400


def copy_rows(source: str, name: str, rows: int) -> None:
    """Copy the first rows of every dataset."""
    with (
        h5py.File(source) as old,
        atomic_file(SAMPLES / name, [source]) as scratch,
        h5py.File(scratch, "w") as new,
    ):
        for key, dataset in old.items():
            new.create_dataset(key, data=dataset[:rows], compression="gzip", shuffle=True)


def main() -> None:
    """Write both samples into the package."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nova")
    parser.add_argument("calorimeter")
    args = parser.parse_args()
    with h5py.File(args.nova) as file:
        starts = np.flatnonzero(np.diff(file["cvnmap_index"][:, 0])) + 1
    copy_rows(args.nova, "nova.h5", starts[EVENTS - 1])
    copy_rows(args.calorimeter, "calorimeter.h5", SHOWERS)


if __name__ == "__main__":
    main()
