"""A generator beside Geant4: speed, response, copying and runaways. Needs the sim and onnx extras.

python benchmarks/shower_checks.py calorimeter_train.h5 fresh.h5 [fresh_2.h5 ...]

The fresh files are Geant4 showers that the model never saw. Everything runs on one thread.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import argument_parser, peak_megabytes, print_table, verdict
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import mannwhitneyu
from shower_speed import print_speed

import pyg_hep
from pyg_hep.data import EventDataset
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.models.generation.cell_by_cell.folding import Fold
from pyg_hep.models.generation.cells import showers_on_grid
from pyg_hep.sim import CalorimeterSetup

GEANT4_TIMED = 512
TARGETS = 75, 5
COMPARED = 2_000
MANY = 100_000


def response(scores: dict[str, Any]) -> list[list[str]]:
    """The generator's over Geant4's, with standard errors."""
    (generated,), rows = scores["generators"].values(), []
    for real, fake in zip(scores["geant4"]["response"], generated["response"], strict=True):
        rows.append([f"{real['low_gev']:.3g} to {real['high_gev']:.3g}", f"{real['showers']:,}"])
        for key, limit in ("mean", 0.02), ("resolution", 0.1):
            ratio = fake[key] / real[key]
            error = ratio * np.hypot(*(side[f"{key}_error"] / side[key] for side in (real, fake)))
            rows[-1] += [f"{ratio:.3f} ± {error:.3f}", verdict(abs(ratio - 1), limit, at_most=True)]
    return rows


def unit_images(showers: EventDataset, model: Any) -> csr_array:
    """The square roots of each shower's shares of energy, folded as the model sees them."""
    particles, cells = showers_on_grid(showers.batch(range(len(showers))), model.grid)
    fold = Fold.of(particles.slopes(), model.grid, enabled=True)
    x, y = fold.cells(cells.cell[:, :2], cells.shower).T.numpy()
    shower, cell, energy = cells.numpy()
    share = energy / np.bincount(shower, energy)[shower]
    place = np.ravel_multi_index((x, y, cell[:, 2]), model.grid.shape)
    return csr_array((np.sqrt(share), (shower, place)), shape=(len(showers), model.grid.size))


def nearest_distances(images: csr_array, training: csr_array) -> NDArray:
    """The Hellinger distance from each shower to its nearest training shower."""
    parts = (images[n : n + 200] @ training.T for n in range(0, images.shape[0], 200))
    return np.sqrt((1 - np.concatenate([part.max(axis=1).toarray() for part in parts])).clip(0))


def main() -> None:
    """Print the tables."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("train", help="what the model was trained on")
    add("fresh", nargs="+")
    add("--model", default="epic-showers")
    args = parser.parse_args()
    torch.set_num_threads(1)
    model: Any = pyg_hep.load_model(args.model)
    training = pyg_hep.open_dataset(args.train)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_speed(model, CalorimeterSetup(), GEANT4_TIMED, TARGETS, folder)

        # Files that differ in having phi do not open together, so they are joined here.
        with EpicCellsWriter(folder / "fresh.h5", model.grid) as writer:
            for showers in map(pyg_hep.open_dataset, args.fresh):
                for block in showers.blocks():
                    particles, cells = showers_on_grid(showers.collate(block), model.grid)
                    writer.append(
                        {k: v.numpy() for k, v in particles._asdict().items()}, *cells.numpy()
                    )
        fresh = pyg_hep.open_dataset(folder / "fresh.h5")
        like = fresh[np.arange(MANY) % len(fresh)]
        generate = partial(pyg_hep.generate, folder / "many.h5", model, seed=1)
        peaks = [peak_megabytes(partial(generate, like=like[:n])) for n in (MANY // 10, MANY)]
        many = pyg_hep.open_dataset(folder / "many.h5")
        scores = pyg_hep.evaluate(fresh, folder / "many.h5")
        header = (
            "GeV; Geant4 showers; Response over Geant4's; Off by; Resolution over Geant4's; Off by"
        )
        print_table(header, response(scores))

        known, rows = unit_images(training, model), []
        distances = [
            nearest_distances(unit_images(s[:COMPARED], model), known) for s in (fresh, many)
        ]
        for label, showers, own in zip(
            ("Fresh Geant4", "Generated"), (fresh, many), distances, strict=True
        ):
            shares = [
                np.bincount(b.event, b.hits["x"][:, 0], len(b.sizes)) / b.events["momentum"]
                for b in showers.blocks()
            ]
            extremes = showers.sizes.max(), f"{np.concatenate(shares).max():.3f}"
            rows.append(
                [
                    label,
                    f"{len(showers):,}",
                    *extremes,
                    *(f"{q:.3f}" for q in np.quantile(own, [0.01, 0.5])),
                ]
            )
    header = "; Showers; Most cells; Most energy over momentum"
    print_table(f"{header}; Distance to training, 1st percentile; Median", rows)
    closer = mannwhitneyu(*distances).statistic / len(distances[0]) / len(distances[1])
    print(f"\nIn {closer:.1%} of pairs, the generated shower is the closer to training.")
    print(f"The model would end a shower at {model.design.most_cells} cells.")
    for count, peak in zip((MANY // 10, MANY), peaks, strict=True):
        print(f"For {count:,} showers, `generate` raised the peak memory by {peak:.0f} MB.")


if __name__ == "__main__":
    main()
