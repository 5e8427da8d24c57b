"""Each op and layer beside its fastest peer: time, peak memory, and a check that they agree.

python benchmarks/layers.py [--quick] [--threads 1 2] [--device cuda] [--dune FOLDER]

torch-cluster is a peer if it is installed. The whole run takes about ten minutes.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import layer_peers as peers
import torch
from layer_inputs import BATCH, ONE, Cloud, dune_clouds, neutrino_clouds, shower_clouds
from measure import (
    argument_parser,
    median_seconds,
    peak_megabytes,
    print_row,
    print_table,
    verdict,
)

WIDTH, OTHER_WIDTHS = 96, (64, 128, 256)
SMALL, LARGE, MAX_GROWTH = "10,000 hits", "100,000 hits", 15
MAX_TRAINING_MEMORY = 1 / 3
MIDDLE_SIZES = {"2,000 hits": 6.0, SMALL: 6.0}


class Subject(NamedTuple):
    """What is timed, and how many times as fast as its peer it must be, at `WIDTH` on a thread."""

    contest: Callable[[Cloud, int], peers.Contest]
    targets: dict[str, float]


SUBJECTS = {
    "ViewAttentionConv": Subject(peers.view_attention, {BATCH: 6, ONE: 2}),
    "ViewAttentionConv, with backward": Subject(
        partial(peers.view_attention, backward=True), {BATCH: 4, ONE: 1.5} | MIDDLE_SIZES
    ),
    "InterViewAttention": Subject(peers.inter_view_attention, {BATCH: 6, ONE: 2}),
    "InterViewAttention, with backward": Subject(
        partial(peers.inter_view_attention, backward=True), {BATCH: 4, ONE: 2} | MIDDLE_SIZES
    ),
    "knn_graph": Subject(peers.knn_graph, {BATCH: 3, ONE: 1}),
    "knn": Subject(peers.knn, {BATCH: 3, ONE: 1}),
    "VoxelPool": Subject(peers.voxel_pool, {BATCH: 3, ONE: 2}),
    "SetAttentionConv": Subject(peers.set_attention, {BATCH: 2, ONE: 1}),
    "SetAttentionConv, with backward": Subject(
        partial(peers.set_attention, backward=True), MIDDLE_SIZES
    ),
}


def measure(name: str, size: str, cloud: Cloud, width: int, device: str) -> tuple[float, float]:
    """Print one row. Returns our seconds and megabytes."""
    torch.manual_seed(0)
    contest = SUBJECTS[name].contest(cloud.to(device), width)
    for job in contest.peers.values():
        found, expected = contest.comparable(contest.ours()), contest.comparable(job())
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    ours, *theirs = median_seconds([contest.ours, *contest.peers.values()], device)
    memory = peak_megabytes(contest.ours, device)
    row = [name, size, width, torch.get_num_threads(), f"{1000 * ours:.3f}", f"{memory:.1f}"]
    if not theirs:
        print_row([*row, "none is installed", "", "", "", ""])
        return ours, memory
    fastest, peer = min(zip(theirs, contest.peers, strict=True))
    peer_memory, verdicts = peak_megabytes(contest.peers[peer], device), []
    if (width, torch.get_num_threads(), device) == (WIDTH, 1, "cpu"):
        target = SUBJECTS[name].targets.get(size, 1 if name.startswith("knn") else None)
        verdicts += [] if target is None else [verdict(fastest / ours, target)]
        if size == BATCH and name.endswith("backward"):
            verdicts += [f"memory {verdict(memory / peer_memory, MAX_TRAINING_MEMORY, True)}"]
    against = peer, f"{1000 * fastest:.3f}", f"{peer_memory:.1f}", f"{fastest / ours:.1f}"
    print_row([*row, *against, "; ".join(verdicts)])
    return ours, memory


def start_up() -> None:
    """What importing and a first call add to PyG, and the time of `--help`."""
    script = (
        "import time, torch, torch_geometric.nn; start = time.perf_counter(); import pyg_hep.nn;"
        "pyg_hep.nn.ViewAttentionConv(96, 24, 4)(torch.randn(9, 96), torch.randint(9, (2, 40)));"
        "print(time.perf_counter() - start)"
    )
    run = partial(subprocess.run, capture_output=True, check=True)
    added = min(float(run([sys.executable, "-c", script]).stdout) for _ in range(2))
    (helping,) = median_seconds([lambda: run([sys.executable, "-m", "pyg_hep", "--help"])])
    rows = [
        ["`import pyg_hep.nn` and a first call", f"{added:.2f}", verdict(added, 1, True)],
        ["`pyg-hep --help`", f"{helping:.2f}", verdict(helping, 0.5, True)],
    ]
    print_table("Start-up; Seconds; Target", rows)


def main() -> None:
    """Print the tables."""
    add = (parser := argument_parser(__doc__)).add_argument
    add("--quick", action="store_true", help="only the sizes that have a target, on one thread")
    add("--only", default="", metavar="TEXT", help="only the ops and layers with this in the name")
    add("--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="(default: 1 2)")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--dune", type=Path, metavar="FOLDER", help="also kNN on the event files of dune-cvn")
    args = parser.parse_args()
    events, showers, growth = neutrino_clouds(), shower_clouds(), []
    header = "Ours; Input; Width; Threads; ms; MB; Fastest peer; ms; MB; Times as fast; Target"
    print_table(header)
    for name in (name for name in SUBJECTS if args.only in name):
        run = partial(measure, name, device=args.device)
        clouds = showers if name.startswith("Set") else events | {"3D batch": showers[BATCH]}
        if args.quick:
            clouds = {size: clouds[size] for size in SUBJECTS[name].targets}
        if args.dune and name.startswith("knn"):
            clouds = clouds | dune_clouds(args.dune)
        for threads in args.threads if args.device == "cpu" and not args.quick else [1]:
            torch.set_num_threads(threads)
            sizes = [size for size in clouds if threads == 1 or size in (ONE, BATCH, LARGE)]
            ours = {size: run(size, clouds[size], WIDTH) for size in sizes}
            if SMALL in ours and LARGE in ours:
                times = [
                    large / max(small, 1e-9)
                    for large, small in zip(ours[LARGE], ours[SMALL], strict=True)
                ]
                growth.append(
                    [name, *(f"{n:.1f}" for n in times), verdict(max(times), MAX_GROWTH, True)]
                )
            if threads == 1 and not (args.quick or name.startswith("knn")):
                for width, size in product(OTHER_WIDTHS, (ONE, BATCH)):
                    run(size, clouds[size], width)
    if growth:
        print_table(f"From {SMALL} to {LARGE}; Time; Memory; Target", growth)
    if args.device == "cpu" and not args.only:
        start_up()


if __name__ == "__main__":
    main()
