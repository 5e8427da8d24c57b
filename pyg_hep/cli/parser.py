"""The commands' arguments. Nothing heavy is imported here, so `--help` is instant."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyg_hep import __version__
from pyg_hep.cli import commands
from pyg_hep.cli.reading import add_reading_arguments

__all__ = ["build_parser"]

_FILES = "one or more files, or a quoted glob pattern"
_CONFIGS = ", ".join(
    sorted(path.stem for path in Path(__file__).parents[1].glob("train/configs/*.yaml"))
)
_LAYOUTS = "nova-sparse, epic-cells, epic-images, calochallenge, csv or parquet"
_MODEL = "a bundled name, a training folder or a .safetensors file"


def build_parser() -> argparse.ArgumentParser:
    """The parser of `pyg-hep`. Its result's `run` is the chosen command."""
    parser = argparse.ArgumentParser(
        prog="pyg-hep", description="Segment neutrino events, and generate calorimeter showers."
    )
    parser.add_argument("--version", action="version", version=f"pyg_hep {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run, command=run.__name__)
        if run not in (commands.show, commands.export):
            sub.add_argument("--quiet", action="store_true", help="show no progress bar")
        threads = "CPU threads per process (default: all cores)"
        sub.add_argument("--threads", type=_positive(int), metavar="N", help=threads)
        if run is not commands.simulate:
            plugin = "a Python file of yours that registers a reader or a part of a model"
            sub.add_argument("--plugin", action="append", metavar="FILE.py", help=plugin)
        if run not in (commands.info, commands.train, commands.sweep):
            overwrite = "replace a file that is not an earlier output of this command"
            sub.add_argument("--overwrite", action="store_true", help=overwrite)
        if run in (commands.train, commands.sweep, commands.predict, commands.generate):
            sub.add_argument(
                "--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
            )
        if run in (commands.predict, commands.generate):
            job = "do only this share, as job I (from 0) of an array of N"
            sub.add_argument("--job", type=_job, metavar="I/N", help=job)
        if run not in (commands.simulate, commands.export):
            add_reading_arguments(sub, but="particle" if run is commands.generate else None)
        return sub

    add = command(commands.info).add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)

    add = command(commands.show).add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)
    add("--event", type=int, default=0, metavar="N", help="its position, from 0 (default: 0)")
    add("--out", default="event.png", help="a .png, .pdf, .svg or .jpg file (default: event.png)")
    add("--model", help=f"{_MODEL}, or none (default: the bundled one that suits, or none)")
    add("--whole", action="store_true", help="show all hits, and do not zoom to the interaction")

    _train_arguments(command(commands.train))
    _sweep_arguments(command(commands.sweep))

    add = command(commands.predict).add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)
    add(
        "--out",
        required=True,
        metavar="PRED.h5",
        help="the file to write, with tables of hits, prongs and events",
    )
    add("--model", help=f"{_MODEL} (default: nova-hpst or argon-hpst, by the file's views)")
    add(
        "--batch-size", type=_positive(int), metavar="N", help="events per batch (default: by size)"
    )

    _generate_arguments(command(commands.generate))

    add = command(commands.evaluate).add_argument
    add("truth", metavar="TRUTH", help="a file, or a quoted glob pattern")
    add("result", nargs="+", metavar="RESULT", help="what predict or generate wrote")
    add("--out", metavar="DIR", help="the folder for metrics.json and the figures")

    add = command(commands.convert).add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)
    add("--to", required=True, metavar="FORMAT", help=_LAYOUTS)
    add("--out", required=True, metavar="FILE", help="the file to write")
    add("--allow-loss", action="store_true", help="drop or move what the layout cannot hold")

    _simulate_arguments(command(commands.simulate))

    add = command(commands.export).add_argument
    add("--out", required=True, metavar="MODEL.onnx", help="the file to write")
    add("--model", help=f"{_MODEL} (default: nova-hpst)")
    add("--particle", help="only this one of a generator's species (default: all)")
    add("--whole-events", action="store_true", help="also give the vertex, class and energy")
    add(
        "--steps", type=_positive(int), metavar="N", help="for a diffusion model (default: its own)"
    )
    return parser


def _run_arguments(parser: argparse.ArgumentParser, folder: str, each: str) -> Any:
    """What `train` and `sweep` share. Returns the group of budgets."""
    add = parser.add_argument
    add(
        "config",
        metavar="CONFIG",
        help=f"a YAML file, or one of {_CONFIGS}; hpst, showers and voxels are our best",
    )
    add("--data", nargs="+", required=True, metavar="FILE", help=_FILES)
    add("--out", required=True, metavar="DIR", help=f"the folder for {folder}")
    add("--seed", type=int, metavar="N", help="decides the split, weights and order (default: 0)")
    budget = parser.add_mutually_exclusive_group()
    add = budget.add_argument
    add("--minutes", type=_positive(float), metavar="N", help=f"fit {each} into this time")
    add("--epochs", type=_positive(int), metavar="N", help="or into this many passes")
    return budget


def _train_arguments(parser: argparse.ArgumentParser) -> None:
    budget = _run_arguments(parser, "the model, its history and its checkpoint", "the schedule")
    budget.add_argument("--steps", type=_positive(int), metavar="N", help="or this many steps")
    add = parser.add_argument
    add("--resume", action="store_true", help="go on with the run in DIR, or start it")
    add("--init", metavar="MODEL", help=f"fine-tune this: {_MODEL}")
    add("--processes", type=_positive(int), metavar="N", help="on each machine (default: 1)")
    add("--nodes", type=_positive(int), metavar="N", help="machines, under srun or torchrun")


def _sweep_arguments(parser: argparse.ArgumentParser) -> None:
    _run_arguments(parser, "best.yaml and the trials; an earlier search goes on", "each trial")
    add = parser.add_argument
    add("--trials", type=_positive(int), metavar="N", help="in all (default: 20)")
    add("--share", type=_positive(float), metavar="X", help="of the events to use (default: 0.1)")
    add("--workers", type=_positive(int), metavar="N", help="trials at a time (default: 1)")


def _generate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--like", nargs="+", metavar="FILE", help="take each particle from these showers")
    add("--momentum", type=_positive(float), metavar="GEV", help="or use this, with --events")
    add = parser.add_argument
    add("--theta", type=float, metavar="DEG", help="with --momentum (default: as in training)")
    add(
        "--phi",
        type=float,
        metavar="DEG",
        help="from the x axis (default: the file's, or as in training)",
    )
    add(
        "--particle", help="such as e-, gamma or 211 (default: the file's, or the model's only one)"
    )
    add("--events", type=_positive(int), metavar="N", help="how many showers have --momentum")
    add("--out", required=True, metavar="GEN.h5", help="the file to write")
    add("--model", help=f"{_MODEL} (default: the bundled one that suits --like, or epic-showers)")
    add(
        "--seed",
        type=int,
        metavar="N",
        help="the same seed gives the same showers (default: fresh)",
    )
    add(
        "--steps", type=_positive(int), metavar="N", help="for a diffusion model (default: its own)"
    )


def _simulate_arguments(parser: argparse.ArgumentParser) -> None:
    span: dict[str, Any] = {"type": float, "nargs": 2, "metavar": ("LOW", "HIGH")}
    sides: dict[str, Any] = {"nargs": 3, "metavar": ("X", "Y", "Z")}
    add = parser.add_argument
    add("detector", choices=("nova", "argon", "calorimeter", "tungsten"))
    add("--events", type=_positive(int), required=True, metavar="N", help="how many")
    add("--out", required=True, metavar="FILE", help="the HDF5 file to write")
    add(
        "--seed", type=int, metavar="N", help="the same seed gives the same events (default: fresh)"
    )
    add("--jobs", type=_positive(int), metavar="N", help="processes (default: one per core)")
    add = parser.add_argument_group("nova and argon").add_argument
    add("--energy", **span, help="of the neutrino, in GeV (default: like the detector's beam)")
    mean: dict[str, Any] = {"type": float, "metavar": "MEAN"}
    add("--cosmic-rays", **mean, help="muons per event (default: 0 for nova, 0.6 for argon)")
    add("--pile-up", **mean, help="nova: further interactions an event (default: 0)")
    add = parser.add_argument_group("calorimeter and tungsten").add_argument
    particles = "one or more of pi+, pi-, e-, e+, gamma, mu-, proton, ... (default: pi+, and e-)"
    add("--particle", nargs="+", action="extend", help=particles)
    add("--momentum", **span, help="in GeV (default: 1 125, and 1 100)")
    threshold = "of a cell (default: 0.0003, and the CaloChallenge's)"
    add("--threshold", type=float, metavar="GEV", help=threshold)
    add = parser.add_argument_group("tungsten").add_argument
    add("--binning", metavar="XML", help="the voxels (default: the CaloChallenge's dataset 2)")
    add = parser.add_argument_group("calorimeter").add_argument
    add("--theta", **span, help="in degrees (default: 15.57 18.43)")
    add("--cells", type=int, **sides, help="along each axis (default: 55 55 55)")
    add("--pitch", type=float, **sides, help="a cell's size in mm (default: 100 100 23.4)")


def _job(text: str) -> tuple[int, int]:
    number, _, jobs = text.partition("/")
    if not (number.isdecimal() and jobs.isdecimal() and int(number) < int(jobs)):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 0 to N - 1, got {text}")
    return int(number), int(jobs)


def _positive(kind: type[float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")
        return kind(text)

    positive_number.__name__ = "whole number" if kind is int else "number"  # for argparse's errors
    return positive_number
