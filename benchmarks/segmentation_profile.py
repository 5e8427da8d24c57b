"""Where `predict` and `train` spend their time, on one thread.

python benchmarks/segmentation_profile.py nova_validation.h5
"""

import argparse
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import FrameType

import torch

import pyg_hep

# A sample goes to the first part that has a file anywhere on the stack.
PARTS = {
    "writing": ("io/predictions.py",),
    "reading and batching": ("pyg_hep/io/", "pyg_hep/data/"),
    "graphs: kNN kernel": ("kernels/neighbors.py",),
    "graphs: the rest": ("ops/neighbors.py", "ops/voxel.py", "ops/position.py", "view_graph.py"),
    "attention kernels": ("kernels/attention.py",),
    "clustering kernel": ("kernels/cluster.py",),
}
PREPARATION = "reading and batching", "graphs: kNN kernel", "graphs: the rest"
TARGET = 0.25


def sample(job: Callable[[], object]) -> Counter[str]:
    """Milliseconds in each part, by looking at the stack 500 times a second."""
    spent: Counter[str] = Counter()
    last = time.perf_counter()

    def look(_signal: int, frame: FrameType | None) -> None:
        nonlocal last
        stack = ""
        while frame is not None:
            stack, frame = stack + frame.f_code.co_filename, frame.f_back
        found = (part for part, files in PARTS.items() if any(file in stack for file in files))
        now = time.perf_counter()
        spent[next(found, "torch and the rest")] += round(1000 * (now - last))
        last = now

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        job()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return spent


def report(title: str, job: Callable[[], object], events: int) -> None:
    """Print each part's share."""
    start = time.perf_counter()
    spent = sample(job)
    print(f"\n{title}: {1000 * (time.perf_counter() - start) / events:.2f} ms an event")
    for part, milliseconds in spent.most_common():
        print(f"  {part:22} {milliseconds / spent.total():6.1%}")
    share = sum(spent[part] for part in PREPARATION) / spent.total()
    print(f"  reading, batching and graphs: {share:.1%} (target: under {TARGET:.0%})")


def main() -> None:
    """Profile both calls, once the kernels are compiled. The trained weights are thrown away."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=pyg_hep.sample_path("nova"))
    file = parser.parse_args().file
    torch.set_num_threads(1)
    events, model = pyg_hep.open_dataset(file), pyg_hep.load_model("nova-hpst")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        pyg_hep.train_model("hpst", events[:10], out / "warm-up", epochs=1, progress=False)
        report(
            "predict",
            lambda: pyg_hep.predict(file, out / "p.h5", model, progress=False),
            len(events),
        )
        report(
            "predict, one event at a time",
            lambda: pyg_hep.predict(
                events[:400], out / "p.h5", model, batch_size=1, progress=False
            ),
            len(events[:400]),
        )
        report(
            "train",
            lambda: pyg_hep.train_model("hpst", file, out / "run", epochs=1, progress=False),
            len(events),
        )


if __name__ == "__main__":
    main()
