"""Writes events in a layout that other tools read."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import InputError
from pyg_hep.geometry import Cylinder, Grid, PixelMap
from pyg_hep.io.event_files import EventFiles
from pyg_hep.io.formats.calo_challenge import CaloChallengeWriter, read_binning
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.io.formats.epic_images import EpicImagesWriter
from pyg_hep.io.formats.nova_sparse import NovaSparseWriter, default_map
from pyg_hep.io.formats.pixel_maps import MAX_MAP_SIDE
from pyg_hep.io.formats.tables import TableWriter
from pyg_hep.io.formats.tables.arrow_files import require_pyarrow
from pyg_hep.io.hits import HitColumns
from pyg_hep.io.opening import Source, open_files
from pyg_hep.io.origin import Origin
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.particles import direction
from pyg_hep.io.replacing import require_own_output
from pyg_hep.progress import progress_bar

__all__ = ["convert"]

# A dense layout is written in pieces of about this many numbers.
_DENSE_NUMBERS = 1 << 22


class _Losses:
    """Counts what a layout cannot hold, or refuses the first of it."""

    def __init__(self, name: str, allowed: bool) -> None:
        self.name = name
        self.allowed = allowed
        self.counts = Counter[str]()

    def note(self, block: HitColumns, events: NDArray, kind: str, cause: str) -> None:
        if len(events) and not self.allowed:
            raise InputError(
                f"{self.name}: event {block.events['event_id'][events[0]]} {cause}; "
                f"give --allow-loss to convert it anyway"
            )
        self.counts[kind] += len(events)

    def keep(self, block: HitColumns, kept: NDArray, cause: str) -> HitColumns:
        self.note(block, block.event[~kept], "hits_dropped", f"would lose a hit {cause}")
        sizes = np.bincount(block.event[kept], minlength=len(block.sizes))
        return HitColumns(sizes, block.events, {n: rows[kept] for n, rows in block.hits.items()})


class _Target(NamedTuple):
    writer: Callable[[Path], Any]
    fit: Callable[[HitColumns, _Losses], HitColumns] = lambda block, _: block
    row_numbers: int = 1
    kind: str = "HDF5"


def convert(
    data: Source,
    out: PathLike,
    to: str,
    *,
    allow_loss: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, int]:
    """Write events in another layout, streaming them.

    Args:
        data: Files, as for `open_dataset`, or an open data set. If event numbers repeat, as across
            files, events are renumbered and keep `source_file` and `source_event`.
        out: The file to write.
        to: `nova-sparse`, `epic-cells`, `epic-images`, `calochallenge`, `csv` or `parquet`.
        allow_loss: Drop or move what the layout cannot hold. Without it, that is an error.
        overwrite: Replace `out` even if it is not an earlier output of this call.
        progress: Show a progress bar.

    Returns:
        How many events and hits were written, and how many were dropped or moved.
    """
    by_letters = {name.replace("-", ""): target for name, target in _TARGETS.items()}
    if (make := by_letters.get(re.sub(r"[\W_]", "", to.casefold()))) is None:
        raise InputError(f"{to}: no such layout; there is {', '.join(_TARGETS)}")
    dataset = open_files(data)
    target = make(dataset)
    losses = _Losses(dataset.name, allow_loss)
    require_own_output(out, "convert", target.kind, overwrite, dataset.inputs)
    renumber = not dataset.has_distinct_numbers()
    events = 0
    hits = 0
    with (
        atomic_file(out, dataset.inputs) as scratch,
        target.writer(scratch) as writer,
        progress_bar(progress, "converting", len(dataset)) as bar,
    ):
        if target.kind == "HDF5":
            writer.set_attributes(**Origin(command="convert").attributes())
        blocks = dataset.blocks(max(_DENSE_NUMBERS // target.row_numbers, 1))
        for block in blocks if len(dataset) else [dataset.columns([])]:
            bar.update(len(block.sizes))
            block = target.fit(block, losses)
            writer.write(_renumbered(block, events) if renumber else block)
            events = events + len(block.sizes)
            hits = hits + int(block.sizes.sum())
    return {"events": events, "hits": hits, **+losses.counts}


def _renumbered(block: HitColumns, first: int) -> HitColumns:
    old = {"source_file": block.events["file_id"], "source_event": block.events["event_id"]}
    return replace(
        block, events=block.events | old | {"event_id": first + np.arange(len(block.sizes))}
    )


def _with_positions(block: HitColumns, pos: NDArray) -> HitColumns:
    return replace(block, hits=block.hits | {"pos": pos})


def _nova_sparse(dataset: EventFiles) -> _Target:
    size = dataset.require_map("the NOvA sparse layout")
    if size.planes is None:
        usual = default_map(len(dataset.views)).geometry
        ends = [block.hits["pos"].max(axis=0, initial=0).round() + 1 for block in dataset.blocks()]
        planes, cells = np.max([np.array([usual.planes, usual.cells]), *ends], axis=0).clip(
            max=MAX_MAP_SIDE
        )
        size = PixelMap(planes=int(planes), cells=int(cells))

    def fit(block: HitColumns, losses: _Losses) -> HitColumns:
        pos = block.hits["pos"].round()
        moved = block.event[(pos != block.hits["pos"]).any(axis=1)]
        losses.note(block, moved, "hits_moved", "has a hit between pixels, which would be moved")
        inside = (pos.min(axis=1) >= 0) & (pos[:, 0] < size.planes) & (pos[:, 1] < size.cells)
        block = losses.keep(_with_positions(block, pos), inside, f"outside the map of {size}")
        empty = np.flatnonzero(block.sizes == 0)
        losses.note(block, empty, "events_dropped", "has no hit, so this layout would lose it")
        return block.take(np.flatnonzero(block.sizes))

    settings = size, dataset.views, dataset.classes
    return _Target(lambda path: NovaSparseWriter(path, *settings), fit)


def _epic_cells(dataset: EventFiles) -> _Target:
    grid = dataset.require_showers("the ePIC cells layout")
    flag: dict[str, Any] = {"voxels": True} if dataset.are_voxels else {}
    slots = 5 * int(dataset.sizes.max(initial=512))
    return _Target(partial(EpicCellsWriter, grid=grid, **flag), row_numbers=slots)


def _epic_images(dataset: EventFiles) -> _Target:
    grid = dataset.require_grid("the ePIC images layout")
    if not isinstance(grid, Grid):
        raise InputError(f"{dataset.name}: has {grid}, but ePIC images need a grid of boxes")
    voxels = grid if dataset.are_voxels else grid.voxels()
    return _Target(partial(EpicImagesWriter, grid=voxels), partial(_within, voxels), voxels.size)


def _calo_challenge(dataset: EventFiles) -> _Target:
    source = dataset.require_grid("the CaloChallenge layout")
    if isinstance(source, Cylinder):
        writer = partial(CaloChallengeWriter, grid=source)
        return _Target(writer, partial(_within, source), source.voxel_count)
    if dataset.options.binning is None:
        raise InputError(f"{dataset.name}: give --binning FILE, the XML of the voxels to sum it in")
    cylinder = read_binning(dataset.options)

    def fit(block: HitColumns, losses: _Losses) -> HitColumns:
        block = _within(source, block, losses)
        return _within(
            cylinder, _with_positions(block, _about_line(block, source, cylinder)), losses
        )

    return _Target(partial(CaloChallengeWriter, grid=cylinder), fit, cylinder.voxel_count)


def _about_line(block: HitColumns, source: Grid, cylinder: Cylinder) -> NDArray:
    """Offsets from the particle's line, with the grid's layers spread over the cylinder's."""
    pos = block.hits["pos"]
    particles = dict(block.events)
    if "phi" not in particles:
        x, y, _ = (
            np.bincount(block.event, at, len(block.sizes)) for at in (pos * block.hits["x"]).T
        )
        particles["phi"] = np.degrees(np.arctan2(y, x))
    line = direction(particles)[block.event]
    layer = source.nearest(pos)[0][:, 2] * cylinder.shape[2] // source.shape[2]
    across = pos[:, :2] - line[:, :2] / line[:, 2:] * pos[:, 2:]
    return np.column_stack([across, cylinder.depths[layer]])


def _within(grid: Grid | Cylinder, block: HitColumns, losses: _Losses) -> HitColumns:
    block = losses.keep(block, grid.nearest(block.hits["pos"])[1], f"outside the {grid}")
    return losses.keep(block, block.hits["x"][:, 0] > 0, "that has no energy")


def _table(parquet: bool, dataset: EventFiles) -> _Target:
    require_pyarrow(dataset.name)
    settings = parquet, dataset.geometry, dataset.views, dataset.classes, dataset.are_voxels
    return _Target(lambda path: TableWriter(path, *settings), kind="Parquet" if parquet else "CSV")


_TARGETS: dict[str, Callable[[EventFiles], _Target]] = {
    "nova-sparse": _nova_sparse,
    "epic-cells": _epic_cells,
    "epic-images": _epic_images,
    "calochallenge": _calo_challenge,
    "csv": partial(_table, False),
    "parquet": partial(_table, True),
}
