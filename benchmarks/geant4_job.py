"""Builds and runs examples/geant4_hook, and measures its showers in the particle's frame."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SOURCE = Path(__file__).parents[1] / "examples/geant4_hook"
SAMPLING_FRACTION = 0.033
LAYER_DEPTH = 3.4  # mm
MODEL_RADIUS = 41.85  # mm; tungsten-showers has no voxel farther from the axis

Event = dict[str, Any]


def conda_prefix() -> Path | None:
    """The conda environment that holds GEANT4_DATA_DIR, if it can also build the hook."""
    folders = Path(os.environ.get("GEANT4_DATA_DIR", "")).expanduser().parents
    return next((each for each in folders if any(each.glob("conda-meta/onnxruntime-cpp*"))), None)


@dataclass
class Program:
    """The program `tungsten`, in a folder of its own."""

    prefix: Path
    folder: Path

    def build(self) -> None:
        """Follow the manual's recipe."""
        for arguments in ("-S", SOURCE, "-B", self.folder), ("--build", self.folder):
            _require_success(self._in_environment("cmake", *arguments))

    def run(self, **options: Any) -> subprocess.CompletedProcess[str]:
        """A keyword is an option of the command line, and a tuple its values."""
        arguments = []
        for name, value in options.items():
            arguments += [f"--{name}", *(value if isinstance(value, tuple) else [value])]
        return self._in_environment(self.folder / "tungsten", *arguments)

    def simulate(self, **options: Any) -> list[Event]:
        """The events of one job, in order."""
        out = self.folder / "events.jsonl"
        _require_success(self.run(out=out, **options))
        with out.open() as lines:
            return sorted(map(json.loads, lines), key=lambda event: event["event"])

    def _in_environment(self, *command: Any) -> subprocess.CompletedProcess[str]:
        words = map(str, ["micromamba", "run", "--prefix", self.prefix, *command])
        return subprocess.run([*words], capture_output=True, text=True)


def _require_success(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode != 0:
        raise RuntimeError(result.stdout + result.stderr)


def particle_frame(event: Event, entry: tuple, direction: tuple) -> NDArray:
    """The centres of an event's pads, (pads, 3), with z along the particle's line."""
    theta, phi = np.radians(direction)
    along = np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])
    sideways = np.array([-np.sin(phi), np.cos(phi), 0])
    axes = np.column_stack([np.cross(sideways, along), sideways, along])
    depth = (np.array(event["layer"]) + 0.5) * LAYER_DEPTH
    return (np.column_stack([event["x"], event["y"], depth]) - [*entry, 0]) @ axes


def observables(events: list[Event], entry: tuple, direction: tuple) -> dict[str, NDArray]:
    """A row per event. All but the first two count only the pads within the model's radius."""
    rows = []
    for event in events:
        pos = particle_frame(event, entry, direction)
        radius = np.hypot(pos[:, 0], pos[:, 1])
        response = np.array(event["energy"]) / SAMPLING_FRACTION / event["momentum"]
        near = response * (radius < MODEL_RADIUS)
        share = near / near.sum()
        rows.append(
            {
                "response, all pads": response.sum(),
                "lit pads": len(response),
                "response": near.sum(),
                "depth, mm": share @ pos[:, 2],
                "radius, mm": share @ radius,
                "centre, mm": share @ pos[:, :2],
                "depth profile": np.histogram(pos[:, 2], np.arange(8) * 17, weights=share)[0],
                "radial profile": np.histogram(radius, [0, 5, 10, 20, 42], weights=share)[0],
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
