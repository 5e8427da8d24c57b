"""The `voxels` design beside Geant4, on one thread. Needs the sim and onnx extras.

python benchmarks/dense_showers.py speed
python benchmarks/dense_showers.py copies 'tungsten_train_*.h5' fresh.h5
python benchmarks/dense_showers.py growth

`copies` looks for copies of training showers, and for showers with too much energy. The fresh file
has Geant4 showers that the model never saw. `growth` times training and sampling at 1 TeV, on the
voxels of the CaloChallenge's datasets 2 and 3.
"""

import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import argument_parser, print_row, print_table, seconds, verdict
from numpy.typing import NDArray
from shower_speed import print_speed

import pyg_hep
from pyg_hep.data import EventDataset
from pyg_hep.geometry import Cylinder, Layer
from pyg_hep.io.opening import open_with_known_binning
from pyg_hep.sim import TungstenSetup, run_simulation
from pyg_hep.train import last_metrics

GEANT4_TIMED = 300
TARGETS = 100, 25
COMPARED = 300
MANY = 100_000
MOMENTUM_BINS = 4
DATASET_3 = Cylinder(
    layers=(Layer(r_edges=tuple(2.325 * np.arange(19)), sectors=50),) * 45, threshold=15.15e-6
)
TEV_SHOWERS = 9
TEV_STEPS = 100
TEV_DRAWN = 96


def unit_images(showers: EventDataset, grid: Cylinder) -> NDArray:
    """The square roots of each shower's shares of energy, (showers, rings, sectors, layers)."""
    columns = showers.columns(range(len(showers)))
    images = np.zeros((len(showers), *grid.shape), np.float32)
    images[columns.event, *grid.locate(columns.hits["pos"]).T] = columns.hits["x"][:, 0]
    return np.sqrt(images / images.sum(axis=(1, 2, 3), keepdims=True))


def nearest_distances(images: NDArray, training: NDArray) -> NDArray:
    """Each shower's Hellinger distance to the nearest training shower, turned or mirrored."""
    known = training.reshape(len(training), -1).T
    overlaps = [
        (np.roll(side, turn, axis=2).reshape(len(images), -1) @ known).max(axis=1)
        for side in (images, images[:, :, ::-1])
        for turn in range(images.shape[2])
    ]
    return np.sqrt((1 - np.max(overlaps, axis=0)).clip(0))


def responses(showers: EventDataset) -> tuple[NDArray, NDArray]:
    """Each shower's momentum, and its energy over that."""
    momenta = []
    energies = []
    for block in showers.blocks():
        momenta.append(block.events["momentum"])
        energies.append(np.bincount(block.event, block.hits["x"][:, 0], len(block.sizes)))
    momentum = np.concatenate(momenta)
    return momentum, np.concatenate(energies) / momentum


def print_copies(model: Any, training_files: str, fresh_file: str, folder: Path) -> None:
    """Generated showers should lie as far from the training set as fresh ones do."""
    training, fresh = (
        pyg_hep.open_dataset(open_with_known_binning(files, [model.grid]))
        for files in (training_files, fresh_file)
    )
    like = fresh[np.arange(MANY) % len(fresh)]
    many = pyg_hep.open_dataset(pyg_hep.generate(folder / "many.h5", model, like=like, seed=1))
    samples = {"Fresh Geant4": fresh, "Generated": many}

    known = unit_images(training, model.grid)
    print_table("; Showers; Most voxels; Distance to training, least; Median")
    for name, showers in samples.items():
        distances = nearest_distances(unit_images(showers[:COMPARED], model.grid), known)
        quantiles = (f"{each:.3f}" for each in np.quantile(distances, [0, 0.5]))
        print_row([name, f"{len(showers):,}", showers.sizes.max(), *quantiles])

    measured = [responses(showers) for showers in samples.values()]
    least, most = model.particles.limits()["momentum"]
    edges = np.geomspace(least, most, MOMENTUM_BINS + 1)
    print_table("GeV: Geant4, generated; Mean response; Its spread; 99.9th percentile; Highest")
    for low, high in pairwise(edges):
        sides = [response[(momentum >= low) & (momentum < high)] for momentum, response in measured]
        figures = [(own.mean(), own.std(), *np.quantile(own, [0.999, 1])) for own in sides]
        pairs = (f"{real:.3f}, {drawn:.3f}" for real, drawn in zip(*figures, strict=True))
        print_row([f"{low:.3g} to {high:.3g}", *pairs])


def times_at_1_tev(binning: Cylinder, folder: Path) -> tuple[float, float, float]:
    """Lit voxels per shower, and the seconds per shower in training and in sampling."""
    setup = TungstenSetup(binning=binning, momentum=(990, 1000))
    with setup.writer(folder / "tev.h5") as writer:
        for _, rows, _ in run_simulation(setup, TEV_SHOWERS, seed=0, jobs=1):
            writer.append(*rows)
    model: Any = pyg_hep.train_model("voxels", folder / "tev.h5", folder / "run", steps=TEV_STEPS)
    trained = last_metrics(folder / "run")
    momenta = [model.particles.limits()["momentum"][1]] * TEV_DRAWN
    lit = len(model.generate(momenta)["cell"].x) / TEV_DRAWN
    sampling = seconds(lambda: model.generate(momenta)) / TEV_DRAWN
    return lit, 60 * (trained["minutes"] or 0) / (trained["events"] or 1), sampling


def print_growth() -> None:
    """The models are barely trained, so the table also says how many voxels they light."""
    rows = []
    for binning in TungstenSetup().binning, DATASET_3:
        with tempfile.TemporaryDirectory() as folder:
            lit, *times = times_at_1_tev(binning, Path(folder))
        rows.append([binning.voxel_count, lit, *(1000 * each for each in times)])
    print_table("At 1 TeV; Voxels; Lit; Training, ms per shower; Sampling, ms per shower")
    for name, row in zip(("Dataset 2", "Dataset 3"), rows, strict=True):
        print_row([name, *(f"{each:,.1f}".removesuffix(".0") for each in row)])
    voxels, lit, *times = np.divide(rows[1], rows[0])
    verdicts = (f"{each:.2f}; {verdict(each, voxels, at_most=True)}" for each in times)
    print_row(["Ratio", f"{voxels:.2f}", f"{lit:.2f}", *verdicts])


def main() -> None:
    """Run one of the measurements."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("what", choices=("speed", "copies", "growth"))
    add("files", nargs="*", help="for copies: the training files as one pattern, and a fresh one")
    add("--model", default="tungsten-showers")
    args = parser.parse_args()
    if len(args.files) != (2 if args.what == "copies" else 0):
        parser.error("copies takes two files, and the others none")
    torch.set_num_threads(1)
    if args.what == "growth":
        print_growth()
        return
    model = pyg_hep.load_model(args.model)
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "speed":
            print_speed(model, TungstenSetup(), GEANT4_TIMED, TARGETS, Path(folder))
        else:
            print_copies(model, args.files[0], args.files[1], Path(folder))


if __name__ == "__main__":
    main()
