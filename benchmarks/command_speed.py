"""How long `pyg-hep predict` takes to start, and what it gains from a second core.

python benchmarks/command_speed.py nova_train.h5 [--events N]

It needs two idle cores. Each time is that of a whole process, once its kernels are cached.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import Job, argument_parser, median_seconds, print_table, seconds, verdict

import pyg_hep

START_UP_TARGET = 1.2
TWO_CORE_TARGET = 1.7


def python(*arguments: object) -> Job:
    """A job that runs a new interpreter."""
    return partial(subprocess.check_output, [sys.executable, *map(str, arguments)])


def predict(events: Path, *options: object) -> Job:
    """A job that runs the command."""
    out = events.with_suffix(".found.h5")
    return python("-m", "pyg_hep", "predict", events, "--out", out, "--quiet", *options)


def main() -> None:
    """Print the table."""
    parser = argument_parser(__doc__)
    parser.add_argument("file", help="NOvA events")
    parser.add_argument("--events", type=int, default=20_000, help="(default: 20000)")
    args = parser.parse_args()
    data = pyg_hep.open_dataset(args.file)
    with tempfile.TemporaryDirectory() as folder:
        one = Path(folder, "one.h5")
        many = Path(folder, "many.h5")
        pyg_hep.convert(data[:1], one, to="nova-sparse", progress=False)
        pyg_hep.convert(data[: args.events], many, to="nova-sparse", progress=False)
        importing = python("-c", "import torch, torch_geometric")
        bare, start_up = median_seconds([importing, predict(one)], rounds=5)
        one_core, two_cores = (seconds(predict(many, "--threads", n)) for n in (1, 2))

    whole = one_core / two_cores
    working = (one_core - start_up) / (two_cores - start_up)
    rows = [
        ["Importing torch and PyG", f"{bare:.2f}", "", ""],
        ["`predict` on one event", f"{start_up:.2f}", f"{start_up / bare:.2f}"],
        [f"on {args.events:,} events, one thread", f"{one_core:.1f}", "", ""],
        ["on two threads", f"{two_cores:.1f}", f"{whole:.2f}; {working:.2f} after start-up"],
    ]
    rows[1].append(verdict(start_up / bare, START_UP_TARGET, at_most=True))
    rows[3].append(verdict(whole, TWO_CORE_TARGET))
    print_table("Job; Seconds; Ratio; Target", rows)


if __name__ == "__main__":
    main()
