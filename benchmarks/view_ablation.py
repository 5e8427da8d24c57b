"""`hpst` with and without anything passing between its views, over three seeds.

python benchmarks/view_ablation.py nova_train.h5 nova_validation.h5 [--epochs N] [--jobs N]

Both sides see the same events in the same order. Without mixing, a prong's two halves can be joined
only by what each view says alone, so prongs are also scored within each view.
"""

import statistics
import tempfile
from itertools import product

import torch
from joblib import Parallel, delayed
from measure import argument_parser, print_table

import pyg_hep
from pyg_hep.metrics import SegmentationScores
from pyg_hep.models import Segmenter
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.train import RunConfig, load_config

SEEDS, BATCH = (0, 1, 2), 50


def run(mix: bool, seed: int, files: tuple[str, str], epochs: int, events: int | None) -> list:
    """OVR AUC, class accuracy, segmentation accuracy, and the same within views."""
    torch.set_num_threads(1)
    config = load_config("hpst").model_dump()
    config["segmenter"]["hybrid"]["mix_views"] = mix
    training, validation = map(pyg_hep.open_dataset, files)
    with tempfile.TemporaryDirectory() as folder:
        model = pyg_hep.train_model(
            RunConfig(**config), training[:events], folder, epochs=epochs, seed=seed, progress=False
        )
    assert isinstance(model, Segmenter)
    whole, by_view = SegmentationScores(model.classes), SegmentationScores(model.classes)
    for first in range(0, len(validation), BATCH):
        batch = validation.batch(range(len(validation))[first : first + BATCH])
        with torch.no_grad():
            inputs, hits = model.inputs(batch)
            segmentation = model.segment_points(inputs, hits).hits
        truth = [join_views(batch, model.views, name).numpy() for name in ("y", "prong")]
        found = [rows.numpy() for rows in segmentation]
        whole.update(hits.event.numpy(), *truth, *found)
        by_view.update(hits.group.numpy(), *truth, *found)
    return [*list(whole.headline().values())[:3], by_view.headline()["segmentation_accuracy"]]


def main() -> None:
    """Print the mean and standard deviation over the seeds, and of their differences."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("train")
    add("validation")
    add("--epochs", type=int, default=1, help="for each of the six runs (default: 1)")
    add("--events", type=int, help="train on only the first of the file")
    add("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    args = parser.parse_args()
    settings = (args.train, args.validation), args.epochs, args.events
    jobs = (delayed(run)(*each, *settings) for each in product((True, False), SEEDS))
    mixed, apart = torch.tensor(Parallel(args.jobs)(jobs)).split(len(SEEDS))
    rows = [
        [
            name,
            *(f"{statistics.mean(s):.4f} ± {statistics.stdev(s):.4f}" for s in scores.T.tolist()),
        ]
        for name, scores in (("Mixed", mixed), ("Apart", apart), ("Difference", mixed - apart))
    ]
    header = "Views; OVR AUC; Class accuracy; Segmentation accuracy; The same, within views"
    print_table(header, rows)


if __name__ == "__main__":
    main()
