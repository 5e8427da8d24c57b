"""A bundled segmenter beside its peer, on one thread, with graph building and prongs included.

python benchmarks/segmenter_speed.py nova_validation.h5 [--exported FILE]
python benchmarks/segmenter_speed.py argon_validation.h5 [--exported FILE]

The peer on NOvA is PyG's `GAT(3, 128, 8, v2=True)` on each view of one event, with its graph of 8
neighbours. On argon it is NuGraph2's network alone; see nugraph2.py for what that needs. All take
turns on a few events at a time, so that a busy moment slows them all.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from measure import Job, argument_parser, median_seconds, print_table, verdict
from torch_geometric.data import HeteroData
from torch_geometric.nn import GAT

import pyg_hep
from pyg_hep import ops
from pyg_hep.models import Segmenter
from pyg_hep.schema import NOVA_VIEWS

TURNS = 8
HITS_PER_TURN = 6_000  # as in a batch of `predict`
ONE, BATCHED, EXPORTED = "one event at a time", "batched", "exported, one event at a time"
TARGETS = {"nova-hpst": {ONE: 2, BATCHED: 5, EXPORTED: 3}, "argon-hpst": {ONE: 10}}


def on_each(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    """Call it on one item after another."""
    for item in items:
        function(item)


def gat_job(events: Sequence[HeteroData]) -> Job:
    """Its inputs are each hit's position and value."""
    network = GAT(3, 128, 8, v2=True).eval()
    views = [torch.cat([e[view].pos, e[view].x], dim=1) for e in events for view in NOVA_VIEWS]
    return partial(on_each, lambda x: network(x, ops.knn_graph(x[:, :2], 8)), views)


def nugraph_job(events: Sequence[HeteroData]) -> Job:
    """Its graphs are built beforehand."""
    import nugraph2

    network = nugraph2.network()
    return partial(on_each, lambda inputs: network(*inputs), list(map(nugraph2.inputs, events)))


@torch.inference_mode()
def main() -> None:
    """Print the table."""
    parser = argument_parser(__doc__)
    parser.add_argument("file", help="events of either detector")
    parser.add_argument("--exported", metavar="FILE", help="the model, from `pyg-hep export`")
    args = parser.parse_args()
    torch.set_num_threads(1)
    data = pyg_hep.open_dataset(args.file)
    is_nova = data.views == NOVA_VIEWS
    name = "nova-hpst" if is_nova else "argon-hpst"
    model = pyg_hep.load_model(name).cpu()
    assert isinstance(model, Segmenter)
    single: dict[str, Callable[[HeteroData], Any]] = {ONE: model.segment}
    if args.exported:
        from exported import exported_segmenter

        single[EXPORTED] = exported_segmenter(args.exported)

    per_turn = max(round(HITS_PER_TURN / data.sizes.mean()), 1)
    times = []
    for first in range(0, TURNS * per_turn, per_turn):
        events = list(data[first : first + per_turn])
        jobs: list[Job] = [
            gat_job(events) if is_nova else nugraph_job(events),
            partial(model.segment, data.batch(range(first, first + per_turn))),
            *(partial(on_each, segment, events) for segment in single.values()),
        ]
        times.append(median_seconds(jobs, rounds=3))
    peer, *ours = 1000 * np.mean(times, axis=0) / per_turn

    rows = [["GAT" if is_nova else "NuGraph2", f"{peer:.2f}", 1, ""]]
    for form, own in zip([BATCHED, *single], ours, strict=True):
        target = TARGETS[name].get(form)
        met = verdict(peer / own, target) if target else ""
        rows.append([f"`{name}`, {form}", f"{own:.2f}", f"{peer / own:.2f}", met])
    print_table("Model; ms per event; Times as fast; Target", rows)


if __name__ == "__main__":
    main()
