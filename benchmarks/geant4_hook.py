"""A whole Geant4 job with and without the hook: its time, and its showers. Needs the onnx extra.

python benchmarks/geant4_hook.py

GEANT4_DATA_DIR must lie in the conda environment of docs/geant4.md. Everything runs on one thread.
"""

import resource
import sys
import tempfile
from pathlib import Path
from typing import Any

from geant4_job import Program, conda_prefix, observables
from measure import argument_parser, print_row, print_table

import pyg_hep

ROUNDS = 2
SHOWER_MOMENTUM = 10  # GeV
# Entry points in mm, and theta and phi in degrees.
GUNS = {
    "at a pad's corner": ((0, 0), (0, 0)),
    "at a pad's centre": ((-32.5, 17.5), (0, 0)),
    "12 mm from the side": ((88, 0), (0, 0)),
    "tilted by 30 degrees": ((-30, -20), (30, 40)),
    "tilted by 45 degrees": ((-40, -30), (45, 40)),
}


def job_seconds(program: Program, **options: Any) -> float:
    """The CPU time of the whole process, with its start-up and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    program.simulate(**options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def print_speed(program: Program, model: Path, events: int) -> None:
    """Both jobs get the same electrons. They take turns, so that a busy moment slows both."""
    jobs: dict[str, dict[str, Any]] = {"full": {}, "with the hook": {"model": model}}
    whole = dict.fromkeys(jobs, 0.0)
    start_up = dict.fromkeys(jobs, 0.0)
    for seed in range(1, ROUNDS + 1):
        for name, options in jobs.items():
            options = options | {"seed": seed}
            start_up[name] += job_seconds(program, events=1, momentum=(1, 1), **options) / ROUNDS
            whole[name] += job_seconds(program, events=events, **options) / ROUNDS
    per_event = {name: 1000 * (whole[name] - start_up[name]) / events for name in jobs}

    print_table(f"{events} electrons of 1 to 100 GeV; Whole job, s; Start-up, s; ms per event")
    for name in jobs:
        print_row([name, f"{whole[name]:.1f}", f"{start_up[name]:.1f}", f"{per_event[name]:.1f}"])
    gains = [f"{times['full'] / times['with the hook']:.1f}" for times in (whole, per_event)]
    print_row(["gain", gains[0], "", gains[1]])


def print_showers(program: Program, model: Path, events: int) -> None:
    """Each cell has the mean of full simulation, and then that of fast simulation."""
    print_table(
        f"{SHOWER_MOMENTUM} GeV: full, fast; Response; Resolution, %; Depth, mm; Radius, mm; "
        "Centre's x, mm; Lit pads"
    )
    for seed, (name, (entry, direction)) in enumerate(GUNS.items(), start=1):
        gun = {"momentum": (SHOWER_MOMENTUM,) * 2, "entry": entry, "direction": direction}
        columns = []
        for options in {}, {"model": model, "max-tilt": 89}:
            showers = program.simulate(events=events, seed=seed, **gun, **options)
            values = observables(showers, entry, direction)
            response = values["response, all pads"]
            columns.append(
                [
                    f"{response.mean():.3f}",
                    f"{100 * response.std() / response.mean():.1f}",
                    f"{values['depth, mm'].mean():.1f}",
                    f"{values['radius, mm'].mean():.2f}",
                    f"{values['centre, mm'][:, 0].mean():.2f}",
                    f"{values['lit pads'].mean():.0f}",
                ]
            )
        print_row([name, *map(", ".join, zip(*columns, strict=True))])


def main() -> None:
    """Build the example, export the model, and print the tables."""
    parser = argument_parser(__doc__)
    parser.add_argument("--model", default="tungsten-showers", help="a name, or a model's file")
    parser.add_argument("--events", type=int, default=500, help="in each job")
    parser.add_argument("--only", choices=["speed", "showers"])
    arguments = parser.parse_args()
    prefix = conda_prefix() or sys.exit("GEANT4_DATA_DIR is not in the hook's conda environment")
    with tempfile.TemporaryDirectory() as folder:
        program = Program(prefix, Path(folder))
        program.build()
        model = program.folder / "model.onnx"
        pyg_hep.export_onnx(model, arguments.model)
        if arguments.only != "showers":
            print_speed(program, model, arguments.events)
        if arguments.only != "speed":
            print_showers(program, model, arguments.events)


if __name__ == "__main__":
    main()
