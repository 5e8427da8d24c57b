"""The points that `layers.py` is timed on. All are real hits, from the bundled samples."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import pyg_hep
from pyg_hep.geometry import EPIC

BATCH, ONE = "batch of 256", "140 hits"
_VIEW_GAP = torch.tensor([0.0, 200.0])


class Cloud(NamedTuple):
    """Hits sorted by event, with the view of each. One event has no `batch`."""

    pos: Tensor
    view: Tensor
    batch: Tensor | None

    def to(self, device: str) -> Cloud:
        """The same points on another device."""
        batch = None if self.batch is None else self.batch.to(device)
        return Cloud(self.pos.to(device), self.view.to(device), batch)

    def of_view(self, number: int) -> tuple[Tensor, Tensor | None]:
        """The positions and events of one view's hits."""
        own = self.view == number
        return self.pos[own], None if self.batch is None else self.batch[own]


def neutrino_clouds() -> dict[str, Cloud]:
    """NOvA events, with their views side by side. A large event is many, at a fixed density."""
    events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))

    def cloud(chosen: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        columns = events.columns(chosen)
        view = torch.from_numpy(columns.hits["view"]).long()
        pos = torch.from_numpy(columns.hits["pos"]) + view.unsqueeze(1) * _VIEW_GAP
        return pos, view, torch.from_numpy(columns.event)

    one = cloud(np.abs(events.sizes - 140).argmin(keepdims=True))
    clouds = {ONE: Cloud(one[0], one[1], None), BATCH: Cloud(*cloud(np.arange(256)))}
    pos, view, event = cloud(np.arange(2 * len(events)) % len(events))
    for hits in 2_000, 10_000, 100_000:
        shifts = torch.rand(2 * len(events), 2, generator=torch.Generator().manual_seed(0))
        spread = pos + (shifts * 4 * hits**0.5).floor()[event]
        own = np.sort(np.unique(spread.numpy(), axis=0, return_index=True)[1])[:hits]  # one a cell
        clouds[f"{hits:,} hits"] = Cloud(spread[own], view[own], None)
    return clouds


def shower_clouds() -> dict[str, Cloud]:
    """Calorimeter showers, in cells. Even and odd layers stand in for two views."""
    showers = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter"))
    one = np.abs(showers.sizes - 140).argmin(keepdims=True)
    choices = {ONE: one, BATCH: np.arange(256)}
    for hits in 2_000, 10_000:  # as many whole showers as that takes
        choices[f"{hits:,} hits"] = np.arange(np.searchsorted(showers.sizes.cumsum(), hits) + 1)
    clouds = {}
    for name, chosen in choices.items():
        columns = showers.columns(chosen)
        cell = torch.from_numpy(EPIC.locate(columns.hits["pos"]))
        batch = None if name == ONE else torch.from_numpy(columns.event)
        clouds[name] = Cloud(cell.float(), cell[:, 2] % 2, batch)
    return clouds


def dune_clouds(folder: Path) -> dict[str, Cloud]:
    """The events of github.com/DUNE/dune-cvn, with their three views side by side."""
    clouds = {}
    for path in sorted(folder.glob("event*.gz")):
        image = np.frombuffer(zlib.decompress(path.read_bytes()), np.uint8).reshape(3, 500, 500)
        view, wire, tick = map(torch.tensor, image.nonzero())
        pos = torch.stack([tick, wire + 1000 * view], dim=1).float()
        clouds[f"DUNE {path.stem}, {len(pos):,} hits"] = Cloud(pos, view, None)
    return clouds
