"""Split neutrino events into particles, print the scores, and draw an event.

python examples/nova_segmentation.py                          # bundled events and weights
python examples/nova_segmentation.py my.h5                    # your own file
python examples/nova_segmentation.py my.h5 --train other.h5   # train first, on another file
"""

import argparse
from pathlib import Path

import pyg_hep
from pyg_hep.cli import run_reporting_errors
from pyg_hep.cli.report import format_scores


def main() -> None:
    """Train or load a model, predict, score and draw."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="NOvA sparse events (default: bundled ones)")
    parser.add_argument("--train", metavar="FILE", help="train a new model on this file")
    parser.add_argument("--minutes", type=float, default=10, help="for training (default: 10)")
    parser.add_argument("--event", type=int, default=0, help="the event to draw (default: 0)")
    parser.add_argument("--out", type=Path, default="nova_output", help="the folder for results")
    args = parser.parse_args()

    events = pyg_hep.open_dataset(args.file or pyg_hep.sample_path("nova"))
    if args.train:
        model = pyg_hep.train_model("hpst", args.train, args.out / "model", minutes=args.minutes)
    else:
        model = pyg_hep.load_model("nova-hpst")

    figure = pyg_hep.show(events, args.event, model=model)
    predictions = pyg_hep.predict(events, args.out / "predictions.h5", model)
    if {"y", "prong"} <= set(events.optional):  # the file has truth
        print(format_scores(pyg_hep.evaluate(events, predictions, args.out)), end="\n\n")
    pyg_hep.plot.save_figure(figure, args.out / "event.png")
    print(
        f"Segmented {len(events):,} events. See {args.out / 'event.png'} and the files beside it."
    )


if __name__ == "__main__":
    raise SystemExit(run_reporting_errors(main))
