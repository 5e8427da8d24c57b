"""One job's share of the work of an array."""

import h5py
import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.origin import Origin
from pyg_hep.io.outputs import PathLike, real_path

__all__ = ["Job", "job_share"]

Job = tuple[int, int]
"""A job's number, from 0, and how many jobs there are."""


def job_share(job: Job, out: PathLike, events: int, cost: NDArray | None = None) -> range:
    """The job's events. Shares are consecutive, cover every event once, and cost about the same."""
    number, jobs = job
    if not 0 <= number < jobs:
        raise InputError(f"expected a job from 0 to {jobs - 1} of {jobs}, got {number}")
    if jobs > 1 and real_path(out).is_file() and h5py.is_hdf5(real_path(out)):
        other = Origin.of(HDF5File(out)).job
        if other[1] == jobs and other[0] != number:
            raise InputError(
                f"{out}: holds the share of job {other[0]}; give each job its own file"
            )
    if cost is None:
        return range(events * number // jobs, events * (number + 1) // jobs)
    spent = np.cumsum(cost + 1)
    total = int(spent[-1]) if events else 0
    return range(
        *np.searchsorted(spent, [total * n // jobs for n in (number, number + 1)], "right")
    )
