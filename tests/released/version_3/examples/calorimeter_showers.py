"""Generate calorimeter showers, compare them with Geant4's, and draw one of each.

python examples/calorimeter_showers.py                          # bundled showers and weights
python examples/calorimeter_showers.py --diffusion              # the same, by diffusion
python examples/calorimeter_showers.py my.h5                    # your own file
python examples/calorimeter_showers.py my.h5 --train other.h5   # train first, on another file
"""

import argparse
from pathlib import Path

import pyg_hep
from pyg_hep.cli import run_reporting_errors
from pyg_hep.cli.report import format_shower_scores


def main() -> None:
    """Train or load a model, generate, compare and draw."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="ePIC cells from Geant4 (default: bundled ones)")
    parser.add_argument("--train", metavar="FILE", help="train a new model on this file")
    parser.add_argument("--diffusion", action="store_true", help="use fpcd, and not showers")
    parser.add_argument("--minutes", type=float, default=10, help="for training (default: 10)")
    parser.add_argument("--event", type=int, default=0, help="the shower to draw (default: 0)")
    parser.add_argument("--out", type=Path, default="shower_output", help="the folder for results")
    args = parser.parse_args()

    geant4 = pyg_hep.open_dataset(args.file or pyg_hep.sample_path("calorimeter"))
    design = "fpcd" if args.diffusion else "showers"
    if args.train:
        model = pyg_hep.train_model(design, args.train, args.out / "model", minutes=args.minutes)
    else:
        model = pyg_hep.load_model(f"epic-{design}")

    figure = pyg_hep.show(geant4, args.event, model=model)
    generated = pyg_hep.generate(args.out / f"{design}.h5", model, like=geant4)
    print(format_shower_scores(pyg_hep.evaluate(geant4, generated, args.out)), end="\n\n")
    pyg_hep.plot.save_figure(figure, args.out / "shower.png")
    print(f"Made {len(geant4):,} showers. See {args.out / 'shower.png'} and the files beside it.")


if __name__ == "__main__":
    raise SystemExit(run_reporting_errors(main))
