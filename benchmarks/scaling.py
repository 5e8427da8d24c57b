"""How time and memory grow with a file, and speed with processes. It needs Linux and idle cores.

python benchmarks/scaling.py files nova_train.h5 [--model M]
python benchmarks/scaling.py processes nova_train.h5 [--config NAME] [--minutes N] [--release DIR]

`files` runs the commands on the file, and on one that holds its events ten times over. The default
model is a tiny untrained one, so that the network hides nothing of what the files cost.
`processes` trains with one process and then with two, on a thread each. With `--release`, the
checkout of release 0.3.0 in that folder trains on the same events too.
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measure import argument_parser, print_row, print_table, verdict

import pyg_hep
from pyg_hep.io.formats.nova_sparse import NovaSparseWriter
from pyg_hep.models import Segmenter, SegmenterConfig

TIMES = 10
# A child's `ru_maxrss` would start from this process's own, so the child reports its peak.
MEASURED = """
import sys, pyg_hep.cli
status = pyg_hep.cli.main(sys.argv[1:])
print(open("/proc/self/status").read())
sys.exit(status)
"""
TINY = {"gat": {"width": 4, "layers": 1, "neighbors": 2}, "prongs": "slots", "prong_channels": 4}


def run(*arguments: object, checkout: Path | None = None) -> tuple[float, float]:
    """The seconds and the peak megabytes of one command."""
    start = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, *map(str, arguments), "--quiet"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, cwd=checkout, env=environment, text=True)
    return time.perf_counter() - start, int(re.findall(r"VmHWM:\s*(\d+)", output)[0]) / 1000


def write_repeated(data: str, path: Path, times: int) -> None:
    """The file's events, over and over."""
    events, first = pyg_hep.open_dataset(data), 0
    with NovaSparseWriter(path) as writer:
        for block in (block for _ in range(times) for block in events.blocks()):
            numbers = first + block.events["event_id"] - block.events["event_id"][0]
            writer.write(replace(block, events={"event_id": numbers}))
            first = int(numbers[-1]) + 1


def files(data: str, model: str | None, folder: Path) -> None:
    """Print a row a command."""
    if model is None:
        model = str(folder / "tiny.safetensors")
        pyg_hep.save_model(Segmenter(SegmenterConfig.read(TINY, "TINY")), model)
    found: dict[str, list[tuple[float, float]]] = {}
    for times in 1, TIMES:
        write_repeated(data, path := folder / "events.h5", times)
        for command, *arguments in (
            ("predict", path, "--model", model, "--out", folder / "result.h5"),
            ("evaluate", path, folder / "result.h5"),
            ("convert", path, "--to", "nova-sparse", "--out", folder / "result.h5"),
        ):
            found.setdefault(str(command), []).append(run(command, *arguments))
    print_table(f"Command; Seconds; {TIMES} times the file; Ratio; Peak MB; {TIMES} times; Ratio")
    for command, (small, large) in found.items():
        row = []
        for one, many, target in zip(small, large, (11, 1.2), strict=True):
            row += [
                f"{one:,.0f}",
                f"{many:,.0f}",
                f"{many / one:.2f}; {verdict(many / one, target, True)}",
            ]
        print_row([f"`{command}`", *row])


def processes(data: str, config: str, minutes: float, release: Path | None, folder: Path) -> None:
    """Print the events a second, from the first step to the last validation."""

    def rate(count: int, checkout: Path | None = None) -> float:
        out = tempfile.mkdtemp(dir=folder)
        options = "--processes", count, "--threads", 1, "--minutes", minutes, "--device", "cpu"
        events = Path(data).resolve()
        run("train", config, "--data", events, "--out", out, *options, checkout=checkout)
        with Path(out, "metrics.csv").open() as file:
            *_, last = csv.DictReader(file)
        return float(last["events"]) / 60 / float(last["minutes"])

    def row(name: str, own: float, other: float, target: float) -> list[str]:
        return [name, f"{own:,.0f}", f"{own / other:.2f}", verdict(own / other, target)]

    one = rate(1)
    print_table(f"`{config}`; Events per second; Over the row above; Target")
    if release is None:
        print_row(["One process", f"{one:,.0f}", "", ""])
    else:
        released = rate(1, release)
        print_row(["Release 0.3.0", f"{released:,.0f}", "", ""])
        print_row(row("One process", one, released, 2))
    print_row(row("Two processes", rate(2), one, 1.85))


def main() -> None:
    """Run one of the two measurements."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("what", choices=("files", "processes"))
    add("data", help="events with truth")
    add("--model", help="for predict (default: a tiny one)")
    add("--config", default="hpst", help="to train (default: hpst)")
    add("--minutes", type=float, default=2, help="of each run (default: 2)")
    add("--release", type=Path, metavar="DIR", help="a checkout of 0.3.0 that has trained before")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "files":
            files(args.data, args.model, Path(folder))
        else:
            processes(args.data, args.config, args.minutes, args.release, Path(folder))


if __name__ == "__main__":
    main()
