"""Table 1 of the calorimeter paper, on our sample and on one thread.

python benchmarks/calorimeter_table.py calorimeter_train.h5 calorimeter_validation.h5 --runs runs

A model is trained, and its scored showers generated, only if they are not yet in --runs. Times
are always measured anew. `showers` has its bundled weights. Geant4's row needs the sim extra.
"""

import argparse
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from matplotlib.figure import Figure
from measure import argument_parser, print_table, seconds

import pyg_hep
from pyg_hep.data import EventDataset
from pyg_hep.geometry import CELLS_PER_VOXEL
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.io.formats.epic_images import EpicImagesWriter
from pyg_hep.plot.style import class_color
from pyg_hep.sim import CalorimeterSetup, run_simulation
from pyg_hep.train import last_metrics

# The paper's models take seconds a shower. They are timed with all 512 steps on a few showers,
# and scored with fewer steps. An image costs the same whatever it holds, so two are enough.
MODELS: dict[str, tuple[tuple[int | None, ...], int]] = {  # name: (steps scored, showers timed)
    "caloscore": ((8,), 2),
    "fpcd-paper": ((64, 16), 32),
    "fpcd": ((12, 3, 6), 64),
    "showers": ((None,), 2000),
}
BUNDLED = {"showers": "epic-showers"}
SCORED, GEANT4_TIMED, SIZED, PER = 1000, 400, 500, 100_000
TARGET_SPEED_UP = 30


def prepare(name: str, steps: int | None, args: argparse.Namespace, like: EventDataset) -> Path:
    """Train a model and generate the showers to score, unless that is done."""
    run = args.runs / name
    if name not in BUNDLED and not run.exists():
        pyg_hep.train_model(name, args.train, run, minutes=args.minutes)
    if not (showers := run / f"showers_{len(like)}_{steps or 'cells'}.h5").exists():
        pyg_hep.generate(showers, BUNDLED.get(name, run), like=like, steps=steps, seed=0)
    return showers


def seconds_a_shower(model: Any, steps: int | None, like: EventDataset, scratch: Path) -> float:
    """The time of `generate`, with writing."""
    generate = partial(pyg_hep.generate, scratch / "timed.h5", model, progress=False)
    generate(like=like[:1], steps=steps and 1)
    return seconds(lambda: generate(like=like, steps=steps)) / len(like)


def geant4_seconds() -> float | None:
    """Geant4 on the sample's spectrum, without its start-up."""
    try:
        chunks = run_simulation(CalorimeterSetup(), GEANT4_TIMED, seed=0, jobs=1)
        return sum(chunk[-1] for chunk in chunks) / GEANT4_TIMED
    except pyg_hep.InputError as error:
        print(f"Geant4 is not timed: {error}")
        return None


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


def trade_off(
    points: dict[str, list[tuple[int, float, Any]]], geant4: float | None, out: Path
) -> None:
    """Plot each model's (steps, seconds a shower, scores): AUC against time."""
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    for ax, key in zip(figure.subplots(1, 2, sharex=True), ("strong", "voxel"), strict=True):
        for number, (name, own) in enumerate(points.items()):
            shown = [
                (str(steps or ""), 1000 * time, row[f"{key}_classifier"])
                for steps, time, row in own
            ]
            labels, times, results = zip(
                *[p for p in shown if p[2]] or [("", np.nan, {})], strict=True
            )
            auc, error = (
                [result.get(column, np.nan) for result in results] for column in ("auc", "error")
            )
            ax.errorbar(times, auc, error, marker="o", color=class_color(number + 1), label=name)
            for label, *at in zip(labels, times, auc, strict=True):
                ax.annotate(label, at, xytext=(4, 5), textcoords="offset points", fontsize=8)
        if geant4 is not None:
            ax.plot(1000 * geant4, 0.5, "k*", markersize=14, label="Geant4")
        ax.axhline(0.5, color="black", linestyle="--", linewidth=0.8)
        ax.set(
            xscale="log", xlabel="ms a shower, on one thread", ylabel=f"AUC of the {key} classifier"
        )
    ax.legend(frameon=False, title="Numbers are steps")
    pyg_hep.plot.save_figure(figure, out)


def main() -> None:
    """Print the tables, and save the figures in --runs."""
    parser = argument_parser(__doc__)
    parser.add_argument("train", help="Geant4 showers to train on")
    parser.add_argument("validation", help="other Geant4 showers, to score against")
    parser.add_argument("--runs", type=Path, default="runs", help="the folder for the models")
    parser.add_argument("--minutes", type=float, default=30, help="to train each (default: 30)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    truth = pyg_hep.open_dataset(args.validation)
    files = {
        f"{name}, {steps} steps" if rank else name: prepare(name, steps, args, truth[:SCORED])
        for name, (scored, _) in MODELS.items()
        for rank, steps in enumerate(scored)
    }
    scores = pyg_hep.evaluate(truth[: 2 * SCORED], files, args.runs / "figures")

    rows, times, points, results = [], {}, {}, iter(scores["generators"].values())
    with tempfile.TemporaryDirectory() as folder:
        for name, (scored, timed) in MODELS.items():
            model: Any = pyg_hep.load_model(BUNDLED.get(name, args.runs / name))
            time_with = cache(
                partial(seconds_a_shower, model, like=truth[:timed], scratch=Path(folder))
            )
            points[name] = sorted((steps or 0, time_with(steps), next(results)) for steps in scored)
            times[name], training = time_with(own := scored[0] and model.config.steps), "bundled"
            with_steps = f", {own} steps" if own else ""
            if name not in BUNDLED:
                last: Any = last_metrics(args.runs / name)
                training = f"{last['minutes']:.0f} min, {last['events']:,.0f} showers"
            rows.append(
                [
                    f"`{name}`",
                    f"{sum(parameter.numel() for parameter in model.parameters()):,}",
                    training,
                    f"{PER * times[name]:,.0f} s ({timed:,} showers{with_steps})",
                    str(scored[0] or ""),
                    *aucs(scores["generators"][name]),
                ]
            )
        geant4 = geant4_seconds()
        trade_off(points, geant4, args.runs / "figures" / "trade_off.png")
        timing = f"{PER * geant4:,.0f} s ({GEANT4_TIMED} showers)" if geant4 else "not measured"
        rows.append(["Geant4", "", "", timing, "", *aucs(scores["geant4"])])
        header = "Model; Parameters; Training; Time for 100,000 (scaled from); Steps when scored"
        print_table(f"{header}; Voxel AUC; Strong AUC", rows)
        header = f"100,000 showers (scaled from {SIZED}); On disk, gzip; Uncompressed"
        print_table(header, disk_sizes(truth, Path(folder)))
    # The voxel classifier needs more showers to see anything in the point models.
    files = {name: prepare(name, MODELS[name][0][0], args, truth) for name in list(MODELS)[1:]}
    whole = pyg_hep.evaluate(truth, files)["generators"]
    rows = [[f"`{name}`", *aucs(row)] for name, row in whole.items()]
    print_table(f"On {len(truth):,} showers; Voxel AUC; Strong AUC", rows)
    speed_up = times["fpcd-paper"] / times["fpcd"]
    print(f"\nfpcd is {speed_up:.0f} times as fast as fpcd-paper (target: {TARGET_SPEED_UP})")


if __name__ == "__main__":
    main()
