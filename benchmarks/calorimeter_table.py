"""Table 1 of the calorimeter paper, on our sample and on one thread.

python benchmarks/calorimeter_table.py calorimeter_train.h5 calorimeter_validation.h5 --runs runs

A model is trained, and its scored showers generated, only if they are not yet in --runs. Times
are always measured anew. Geant4's row needs the sim extra.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

import pyg_hep
from pyg_hep.data import EventDataset
from pyg_hep.geometry import CELLS_PER_VOXEL
from pyg_hep.io.epic_cells import EpicCellsWriter
from pyg_hep.io.epic_images import EpicImagesWriter
from pyg_hep.sim import CalorimeterSetup, run_simulation
from pyg_hep.train import last_metrics

# The paper's models take seconds a shower. They are timed with all 512 steps on a few showers,
# and scored with fewer steps. An image costs the same whatever it holds, so two are enough.
MODELS = {  # name: (steps when scored, showers timed)
    "caloscore": (8, 2),
    "fpcd-paper": (64, 32),
    "fpcd": (None, 32),
}
SCORED, GEANT4_TIMED, SIZED, PER = 1000, 400, 500, 100_000
TARGET_SPEED_UP = 30


def prepare(name: str, args: argparse.Namespace, like: EventDataset) -> Path:
    """Train a model and generate the showers to score, unless that is done."""
    run = args.runs / name
    if not run.exists():
        pyg_hep.train_model(name, args.train, run, minutes=args.minutes)
    if not (showers := run / f"showers_{len(like)}.h5").exists():
        pyg_hep.generate(showers, run, like=like, steps=MODELS[name][0])
    return showers


def seconds_a_shower(model: Any, like: EventDataset, scratch: Path) -> float:
    """The time of `generate`, with the model's own steps and with writing."""
    pyg_hep.generate(scratch / "timed.h5", model, like=like[:1], steps=1, progress=False)
    start = time.perf_counter()
    pyg_hep.generate(scratch / "timed.h5", model, like=like, progress=False)
    return (time.perf_counter() - start) / len(like)


def geant4_row() -> list[str]:
    """Geant4 on the sample's spectrum, without its start-up."""
    try:
        chunks = run_simulation(CalorimeterSetup(), GEANT4_TIMED, seed=0, jobs=1)
        seconds = sum(chunk[-1] for chunk in chunks) / GEANT4_TIMED
    except pyg_hep.InputError as error:
        print(f"Geant4 is not timed: {error}")
        return ["not measured"]
    return [f"{PER * seconds:,.0f} s ({GEANT4_TIMED} showers)"]


def disk_sizes(truth: EventDataset, scratch: Path) -> list[list[str]]:
    """The same showers in each representation, as written (gzip) and as bare float32."""
    grid, columns = truth.require_grid("sizing"), truth.columns(range(min(SIZED, len(truth))))
    count, rows = len(columns.sizes), []
    for label, writer, own, factor in (
        ("Cells", EpicCellsWriter, grid, 1),
        ("11 x 11 x 11 images", EpicImagesWriter, grid.voxels(), CELLS_PER_VOXEL),
        ("55 x 55 x 55 images", EpicImagesWriter, grid, 1),
    ):
        shower, cell, energy = truth.cells(columns, grid)
        with writer(scratch / "sized.h5", own) as file:
            particles = {"phi": np.zeros(count), **columns.events}
            file.append(particles, *own.read_out(shower, cell // factor, energy))
        with h5py.File(scratch / "sized.h5") as written:
            sizes = (scratch / "sized.h5").stat().st_size, written[writer.table].nbytes
        rows.append([label, *(f"{PER / count * size / 1e6:,.0f} MB" for size in sizes)])
    return rows


def aucs(scores: dict[str, Any]) -> list[str]:
    """Both classifiers, with their standard errors."""
    results = scores["voxel_classifier"], scores["strong_classifier"]
    return [f"{r['auc']:.3f} ± {r['error']:.3f}" if r else "no cells" for r in results]


def print_table(header: str, rows: list[list[str]]) -> None:
    """As Markdown."""
    names = header.split("; ")
    lines = [names, ["---"] * len(names), *rows]
    print("\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines))


def main() -> None:
    """Print the tables, and save the figures in --runs."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", help="Geant4 showers to train on")
    parser.add_argument("validation", help="other Geant4 showers, to score against")
    parser.add_argument("--runs", type=Path, default="runs", help="the folder for the models")
    parser.add_argument("--minutes", type=float, default=30, help="to train each (default: 30)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    truth = pyg_hep.open_dataset(args.validation)
    files = {name: prepare(name, args, truth[:SCORED]) for name in MODELS}
    scores = pyg_hep.evaluate(truth[: 2 * SCORED], files, args.runs / "figures")

    rows, seconds = [], {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (scored_steps, timed) in MODELS.items():
            model: Any = pyg_hep.load_model(args.runs / name)
            seconds[name] = seconds_a_shower(model, truth[:timed], Path(folder))
            last: Any = last_metrics(args.runs / name)
            rows.append(
                [
                    f"`{name}`",
                    f"{sum(parameter.numel() for parameter in model.parameters()):,}",
                    f"{last['minutes']:.0f} min, {last['events']:,.0f} showers",
                    f"{PER * seconds[name]:,.0f} s ({timed} showers, {model.config.steps} steps)",
                    str(scored_steps or model.config.steps),
                    *aucs(scores["generators"][name]),
                ]
            )
        rows.append(["Geant4", "", "", *geant4_row(), "", *aucs(scores["geant4"])])
        header = "Model; Parameters; Training; Time for 100,000 (scaled from); Steps when scored"
        print_table(f"{header}; Voxel AUC; Strong AUC", rows)
        header = f"100,000 showers (scaled from {SIZED}); On disk, gzip; Uncompressed"
        print_table(header, disk_sizes(truth, Path(folder)))
    # The voxel classifier needs more showers to see anything in the two point models.
    files = {name: prepare(name, args, truth) for name in ("fpcd-paper", "fpcd")}
    whole = pyg_hep.evaluate(truth, files)["generators"]
    rows = [[f"`{name}`", *aucs(row)] for name, row in whole.items()]
    print_table(f"On {len(truth):,} showers; Voxel AUC; Strong AUC", rows)
    speed_up = seconds["fpcd-paper"] / seconds["fpcd"]
    print(f"\nfpcd is {speed_up:.0f} times as fast as fpcd-paper (target: {TARGET_SPEED_UP})")


if __name__ == "__main__":
    main()
