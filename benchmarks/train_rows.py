"""Train every row of memory_time.py for the same time, on one CPU thread.

python benchmarks/train_rows.py nova_train.h5 [--rcnn-python VENV/bin/python]

The weights go to benchmarks/models, and Mask R-CNN's 180 MB to ~/.cache/pyg_hep.
Run nothing else on the same core, since the budget is wall-clock time.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from measure import argument_parser
from safetensors.torch import save_file

import pyg_hep
from pyg_hep.train import last_metrics

MODELS = Path(__file__).parent / "models"
RCNN = Path.home() / ".cache" / "pyg_hep" / "rcnn.safetensors"
CONFIGS = {"gat": "gat", "hpst-paper": MODELS / "hpst-paper.yaml", "hpst": "hpst"}


def train(name: str, data: str, minutes: float) -> None:
    """Save one row's weights, and what it was trained on."""
    if name == "rcnn":
        import rcnn

        network, events = rcnn.train(pyg_hep.open_dataset(data), minutes)
        RCNN.parent.mkdir(parents=True, exist_ok=True)
        save_file(network.state_dict(), RCNN)
    else:
        with tempfile.TemporaryDirectory() as folder:
            model = pyg_hep.train_model(CONFIGS[name], data, folder, minutes=minutes)  # type: ignore[arg-type]
            events = int(last_metrics(folder)["events"] or 0)
        pyg_hep.save_model(model, MODELS / f"{name}.safetensors")
    record = json.loads((MODELS / "training.json").read_text())
    record[name] = {"time": f"{minutes:g} min, one CPU thread", "events": events}
    (MODELS / "training.json").write_text(json.dumps(record, indent=2) + "\n")


def main() -> None:
    """Train the rows one after another."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("data", help="NOvA events with truth")
    add("--minutes", type=float, default=30, help="for each row (default: 30)")
    add("--rows", nargs="+", choices=[*CONFIGS, "rcnn"], default=list(CONFIGS))
    add("--rcnn-python", metavar="PATH", help="also train Mask R-CNN, with this Python")
    args = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    for name in args.rows:
        train(name, args.data, args.minutes)
    if args.rcnn_python:
        command = __file__, args.data, "--minutes", str(args.minutes), "--rows", "rcnn"
        subprocess.run([args.rcnn_python, *command], check=True)


if __name__ == "__main__":
    main()
