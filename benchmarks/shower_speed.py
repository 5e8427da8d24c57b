"""Times a generator beside Geant4, on the same particles and on one thread."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from measure import print_table, seconds, verdict

import pyg_hep
from pyg_hep.sim import run_simulation

# `generate` gets each of Geant4's particles this many times, so that its batches are full.
COPIES = 16


def print_speed(
    model: Any, setup: Any, showers: int, targets: tuple[float, float], folder: Path
) -> None:
    """`targets` are how many times as fast it should be in batches, and exported."""
    chunks = list(run_simulation(setup, showers, seed=0, jobs=1))
    geant4 = sum(chunk[2] for chunk in chunks) / showers
    with setup.writer(folder / "like.h5") as writer:
        for _, rows, _ in chunks * COPIES:
            writer.append(*rows)
    like = pyg_hep.open_dataset(folder / "like.h5")
    pyg_hep.generate(folder / "first.h5", model, like=like[:1], progress=False)
    batched = seconds(
        lambda: pyg_hep.generate(folder / "timed.h5", model, like=like, seed=0, progress=False)
    )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(pyg_hep.export_onnx(folder / "m.onnx", model), options)
    particles = like.columns(range(showers)).events
    random = np.random.default_rng(0)
    draw: dict[str, Any] = {"uniform": random.random, "normal": random.standard_normal}

    def one_at_a_time() -> None:
        for n in range(showers):
            inputs = {
                each.name: draw[each.name](each.shape, np.float32)
                if each.name in draw
                else particles[each.name][n : n + 1]
                for each in session.get_inputs()
            }
            session.run(None, inputs)

    times = {
        "`generate`, writing included": batched / len(like),
        "Exported, one at a time": seconds(one_at_a_time) / showers,
    }
    table = [["Geant4", f"{1000 * geant4:.1f}", "1", ""]]
    for (name, own), target in zip(times.items(), targets, strict=True):
        gain = geant4 / own
        table.append([name, f"{1000 * own:.2f}", f"{gain:.1f}", verdict(gain, target)])
    print_table("; ms per shower; Times as fast; Target", table)
