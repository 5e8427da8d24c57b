"""Makes training data with Geant4."""

from contextlib import closing
from pathlib import Path
from typing import Any

import joblib

from pyg_hep.errors import InputError
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.progress import progress_bar
from pyg_hep.sim import ArgonSetup, CalorimeterSetup, NovaSetup, run_simulation
from pyg_hep.sim.run import Setup

__all__ = ["simulate"]

_SETUPS: dict[str, type[Setup]] = {
    "nova": NovaSetup,
    "argon": ArgonSetup,
    "calorimeter": CalorimeterSetup,
}


def simulate(
    detector: str,
    events: int,
    out: PathLike,
    *,
    seed: int = 0,
    jobs: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Simulate events with Geant4, which needs the `sim` extra and Geant4's data sets.

    Args:
        detector: `nova` writes the NOvA sparse layout, `argon` NuML, and `calorimeter` ePIC cells.
        events: How many.
        out: The HDF5 file to write.
        seed: Different seeds give independent events. The number of jobs changes nothing.
        jobs: Worker processes. The default is one a core.
        progress: Show a progress bar.
        **settings: Those of `NovaSetup`, `ArgonSetup` or `CalorimeterSetup` in `pyg_hep.sim`.

    Returns:
        `out`.
    """
    if detector not in _SETUPS:
        raise InputError(f"{detector}: expected the detector {' or '.join(_SETUPS)}")
    jobs = joblib.cpu_count() if jobs is None else jobs
    if events < 1 or jobs < 1 or seed < 0:
        raise InputError("expected at least 1 event and 1 job, and a seed of at least 0")
    setup = _SETUPS[detector].read(settings, detector)
    with (
        atomic_file(out) as scratch,
        setup.writer(scratch) as writer,
        closing(run_simulation(setup, events, seed, jobs)) as chunks,
        progress_bar(progress, "simulating", events) as bar,
    ):
        for count, rows, _ in chunks:
            writer.append(*rows)
            bar.update(count)
    return Path(out).expanduser()
