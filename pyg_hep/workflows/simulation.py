"""Makes training data with Geant4."""

from contextlib import closing
from pathlib import Path
from typing import Any

import joblib

from pyg_hep.errors import InputError
from pyg_hep.io.origin import Origin, chosen_seed, digest
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.replacing import require_own_output
from pyg_hep.progress import progress_bar
from pyg_hep.sim import ArgonSetup, CalorimeterSetup, NovaSetup, TungstenSetup, run_simulation
from pyg_hep.sim.run import Setup

__all__ = ["simulate"]

_SETUPS: dict[str, type[Setup]] = {
    "nova": NovaSetup,
    "argon": ArgonSetup,
    "calorimeter": CalorimeterSetup,
    "tungsten": TungstenSetup,
}


def simulate(
    detector: str,
    events: int,
    out: PathLike,
    *,
    seed: int | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Simulate events with Geant4, which needs the `sim` extra and Geant4's data sets.

    Args:
        detector: `nova` writes the NOvA sparse layout, `argon` NuML, `calorimeter` ePIC cells, and
            `tungsten` the CaloChallenge's.
        events: How many.
        out: The HDF5 file to write.
        seed: The same seed gives the same events, with any number of jobs. The default is a fresh
            one, which the file stores.
        jobs: Worker processes. The default is one per core.
        overwrite: Replace `out` even if it is not an earlier output of this call.
        progress: Show a progress bar.
        **settings: Those of the detector's class in `pyg_hep.sim`, such as `NovaSetup`.

    Returns:
        `out`.
    """
    if detector not in _SETUPS:
        raise InputError(f"{detector}: expected the detector {' or '.join(_SETUPS)}")
    jobs = joblib.cpu_count() if jobs is None else jobs
    if events < 1 or jobs < 1:
        raise InputError("expected at least 1 event and 1 job")
    setup = _SETUPS[detector].read(settings, detector)
    inputs = [binning] if isinstance(binning := settings.get("binning"), str | Path) else []
    require_own_output(out, "simulate", "HDF5", overwrite, inputs)
    seed = chosen_seed(seed)
    origin = Origin(command="simulate", request=digest(setup), seed=seed)
    with (
        atomic_file(out) as scratch,
        setup.writer(scratch) as writer,
        closing(run_simulation(setup, events, seed, jobs)) as chunks,
        progress_bar(progress, "simulating", events) as bar,
    ):
        writer.set_attributes(**origin.attributes())
        for count, rows, _ in chunks:
            writer.append(*rows)
            bar.update(count)
    return Path(out).expanduser()
