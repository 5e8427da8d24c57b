"""Table 1 of the HPST paper, by its method, on our samples and on one thread.

python benchmarks/memory_time.py [nova_validation.h5] [--rcnn [VENV/bin/python]]
python benchmarks/memory_time.py argon_validation.h5 [--nugraph [VENV/bin/python]]

Time and peak memory are for 100 events at batch size 1, graph building included, after the model
is loaded and has seen one event. Each repeat of each row is a process of its own. Scores are on the
whole file. train_rows.py makes the weights, and a row that has none is left out. The targets for
speed are in segmenter_speed.py.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import argument_parser, peak_megabytes, print_table, seconds, verdict
from safetensors.torch import load_file
from torch_geometric.data import Batch, HeteroData
from train_rows import MODELS, RCNN

import pyg_hep
from pyg_hep.data import EventDataset
from pyg_hep.metrics import SegmentationScores
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.progress import progress_bar
from pyg_hep.schema import NOVA_VIEWS, WIRE_VIEWS

TIMED, BATCHED_HITS, BATCH_SIZES = 100, 25_000, (1, 4, 16, 64)
EXPORTED, NUGRAPH = ", exported", "NuGraph2"
ROWS: dict[tuple[str, ...], dict[str, Any]] = {
    NOVA_VIEWS: {
        **{name: MODELS / f"{name}.safetensors" for name in ("gat", "hpst-paper", "hpst")},
        "nova-hpst": "nova-hpst",
    },
    WIRE_VIEWS: {"argon-hpst": "argon-hpst"},
}
BUNDLED = "nova-hpst", "argon-hpst"
OURS = "hpst", *BUNDLED
PEERS = "gat", NUGRAPH


def load(weights: str) -> tuple[Callable[[Any], Any], int]:
    """A function from an event to class probabilities and prongs, and the model's parameters."""
    if weights.endswith(".onnx"):
        from exported import exported_segmenter

        # Reused memory would hide what the first event took.
        return exported_segmenter(weights, reuse_memory=False), 0
    model: Any
    if weights == NUGRAPH:
        import nugraph2

        (model := nugraph2.network()).segment = lambda inputs: model(*inputs)
    elif Path(weights).stem == "rcnn":
        import rcnn

        (model := rcnn.MaskRCNN().eval()).load_state_dict(load_file(weights))
    else:
        model = pyg_hep.load_model(weights)
    return model.segment, sum(parameter.numel() for parameter in model.parameters())


def score(data: list[HeteroData], results: list[Any], events: EventDataset) -> dict[str, Any]:
    """The scores of the results for single events, or for batches."""
    scores = SegmentationScores(events.classes)
    for each, result in zip(data, results, strict=True):
        label, prong = (join_views(each, events.views, name).numpy() for name in ("y", "prong"))
        batched = isinstance(each, Batch)
        event = join_views(each, events.views, "batch").numpy() if batched else 0 * prong
        scores.update(event, label, prong, *map(np.asarray, result))
    return scores.headline()


@torch.inference_mode()
def measure_row(weights: str, file: str, scored: bool) -> dict[str, Any]:
    """What one process finds."""
    events = pyg_hep.open_dataset(file)
    segment, parameters = load(weights)
    single, row = list(events[:TIMED]), dict[str, Any](parameters=parameters)
    if weights == NUGRAPH:
        import nugraph2

        single = [nugraph2.inputs(event) for event in single]
    results: list[Any] = []
    segment(single[0])

    def run() -> None:
        row["seconds"] = seconds(lambda: results.extend(map(segment, single)))

    row["megabytes"] = peak_megabytes(run)
    if weights == NUGRAPH or weights.endswith(".onnx"):  # the tests compare an export's results
        return row
    if Path(weights).stem == "rcnn":  # it takes seconds an event, so these 100 are all
        return row | score(single, results, events)
    count, rates = min(int(BATCHED_HITS / events.sizes.mean()) + 1, len(events)), {}
    for size in BATCH_SIZES:
        batches = [events.batch(range(count)[n : n + size]) for n in range(0, count, size)]
        rates[size] = count / seconds(partial(list, map(segment, batches)))
    row["rate"], size = max(rates.values()), max(rates, key=rates.__getitem__)
    if scored:
        data = [events.batch(range(len(events))[n : n + size]) for n in range(0, len(events), size)]
        row |= score(data, [*map(segment, data)], events)
    return row


def spread(runs: list[dict[str, Any]], key: str, digits: int) -> str:
    """The mean and standard deviation over the repeats."""
    values = [run[key] for run in runs if key in run]
    if len(values) < 2:
        return f"{values[0]:,.{digits}f}" if values else ""
    return f"{statistics.mean(values):,.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def report(runs: dict[str, list[dict[str, Any]]]) -> None:
    """Print the table, and the targets."""
    training, rows = json.loads((MODELS / "training.json").read_text()), []
    for name, own in runs.items():
        trained, first = training.get(model := name.split(",")[0]), own[0]
        rows.append(
            [
                f"`{model}`{name.removeprefix(model)}",
                f"{runs[model][0]['parameters']:,}",
                f"{trained['time']}; {trained['events']:,} events" if trained else "none",
                *(
                    spread(own, *column)
                    for column in (("megabytes", 1), ("seconds", 2), ("rate", 0))
                ),
                *(
                    f"{first[key]:.4f}" if key in first else ""
                    for key in ("ovr_auc", "segmentation_accuracy")
                ),
            ]
        )
    header = f"Model; Parameters; Training; Peak MB; Seconds for {TIMED} events"
    print_table(f"{header}; Events per second, batched; OVR AUC; Segmentation accuracy", rows)

    megabytes = {name: statistics.mean(run["megabytes"] for run in runs[name]) for name in runs}
    rows = []
    for peer, name in product(PEERS, OURS):
        if peer in runs and name in runs:
            share = megabytes[name] / megabytes[peer]
            rows.append([f"`{name}`", f"`{peer}`", f"{share:.2f}", verdict(share, 1, at_most=True)])
    print_table("Ours; Peer; Share of its peak memory; Target", rows)


def main() -> None:
    """Run each row in turn, several times over."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("file", nargs="?", default=str(pyg_hep.sample_path("nova")), help="events with truth")
    add("--repeats", type=int, default=2, help="processes a row; Mask R-CNN has one (default: 2)")
    add("--rcnn", nargs="?", const=sys.executable, metavar="PYTHON", help="add Mask R-CNN")
    add("--nugraph", nargs="?", const=sys.executable, metavar="PYTHON", help="add NuGraph2")
    add("--row", nargs=2, metavar=("WEIGHTS", "REPEAT"), help="measure one row, and print JSON")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.row:
        print(json.dumps(measure_row(args.row[0], args.file, scored=args.row[1] == "0")))
        return
    views = pyg_hep.open_dataset(args.file).views
    if views not in ROWS or (args.rcnn if views == WIRE_VIEWS else args.nugraph):
        parser.error("expected NOvA's views, with --rcnn, or a wire chamber's, with --nugraph")
    if args.rcnn and not RCNN.exists():
        parser.error("Mask R-CNN has no weights yet; see train_rows.py --help")
    with tempfile.TemporaryDirectory() as folder:
        rows: dict[str, Any] = {"rcnn": RCNN} if args.rcnn else {}
        rows |= {NUGRAPH: NUGRAPH} if args.nugraph else {}
        rows |= {name: own for name, own in ROWS[views].items() if own in BUNDLED or own.exists()}
        if find_spec("onnxruntime"):
            for name in (name for name in BUNDLED if name in ROWS[views]):
                rows[name + EXPORTED] = pyg_hep.export_onnx(
                    Path(folder, f"{name}.onnx"), rows[name]
                )
        else:
            print("The exported rows need the onnx extra: pip install '.[onnx]'")
        jobs = [(name, n) for n in range(args.repeats) for name in rows if name != "rcnn" or n == 0]
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in rows}
        with progress_bar(True, "measuring", len(jobs), unit=" processes") as bar:
            for name, repeat in jobs:
                python = {"rcnn": args.rcnn, NUGRAPH: args.nugraph}.get(name, sys.executable)
                command = [python, __file__, args.file, "--row", str(rows[name]), str(repeat)]
                runs[name].append(json.loads(subprocess.check_output(command)))
                bar.update()
    report(runs)


if __name__ == "__main__":
    main()
