"""Segments files of events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Batch

from pyg_hep.allocator import freed_memory_kept
from pyg_hep.data import EventDataset, Source, file_order, open_dataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns, cut_into_runs
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.origin import Origin, digest
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.predictions import HeadRecord, PredictionWriter, Space
from pyg_hep.io.replacing import require_own_output
from pyg_hep.models import Model, Segmenter
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.pretrained.model_file import model_digest
from pyg_hep.progress import progress_bar
from pyg_hep.prong_table import describe_prongs
from pyg_hep.schema import EVENT_CLASSES
from pyg_hep.workflows.jobs import Job, job_share
from pyg_hep.workflows.models import segmenter_for
from pyg_hep.workflows.suitability import require_whole_pixels
from pyg_hep.workflows.threads import map_in_threads

__all__ = ["predict"]

# By whether the model is on the CPU, where larger batches fall out of the cache and run slower.
_BATCH_HITS = {True: 6_000, False: 100_000}
# Batches run side by side, but take turns in Python, so more would only take memory.
_MOST_THREADS = 8


def predict(
    data: Source,
    out: PathLike,
    model: Model | PathLike | None = None,
    *,
    batch_size: int | None = None,
    job: Job = (0, 1),
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write each hit's class probabilities and prong, in the input's order, and a table of prongs.

    A model that was trained with event truth adds a table of each event's vertex, class and energy.

    Args:
        data: Files, as for `open_dataset`, or an open data set. They need no truth.
        out: The HDF5 file to write.
        model: A segmenter, or anything that `load_model` takes. The default is the bundled
            one for the data's views.
        batch_size: The most events in a batch. The default suits the processor's cache.
        job: For an array: this job's number, from 0, and how many jobs share the events.
        device: `cpu`, `cuda` or `cuda:N`. By default a model stays where it is, and a file is
            loaded onto the GPU if there is one.
        overwrite: Replace `out` even if it is not an earlier output of this call.
        progress: Show a progress bar.

    Returns:
        `out`.
    """
    if batch_size is not None and batch_size < 1:
        raise InputError(f"expected a batch size of at least 1, got {batch_size}")
    dataset = open_dataset(data)
    segmenter, dataset, inputs = segmenter_for(dataset, model, device)
    require_own_output(out, "predict", "HDF5", overwrite, inputs)
    request = digest(dataset.sizes, dataset.columns(range(len(dataset))[:1]).hits["pos"])
    origin = Origin(command="predict", model=model_digest(segmenter), request=request, job=job)
    share = job_share(job, out, len(dataset), dataset.sizes)
    dataset = dataset if len(share) == len(dataset) else dataset[share.start : share.stop]
    hits = int(dataset.sizes.sum())
    on_cpu = segmenter.head.output.weight.is_cpu
    batch_hits = _BATCH_HITS[on_cpu] if batch_size is None else hits
    num_batches = len(cut_into_runs(dataset.sizes, batch_hits, batch_size))
    threads = min(torch.get_num_threads(), _MOST_THREADS, num_batches) if on_cpu else 1
    space = Space(pixel=segmenter.normalization.pixel, detector=segmenter.detector)
    reading = ReadOptions.read(
        {"classes": segmenter.labels} | dataset.options.of_units(), "options"
    )
    names = {"classes": segmenter.classes, "views": segmenter.views}
    names |= {} if segmenter.event_head is None else {"event_classes": EVENT_CLASSES}
    with (
        freed_memory_kept(),
        atomic_file(out, inputs) as scratch,
        PredictionWriter(scratch, hits, dataset.paths, space, reading, **names) as writer,
        progress_bar(progress, "segmenting", len(dataset)) as bar,
    ):
        writer.set_attributes(**origin.attributes())
        writer.describe_heads(
            {n: HeadRecord(per=h.per, truth=h.truth) for n, h in segmenter.extra_heads.items()}
        )
        # A file of no events gets its empty tables too.
        _write(writer, dataset.columns([]), _no_results(segmenter), segmenter, space)
        batches = _batches(dataset, batch_hits, batch_size)
        with map_in_threads(partial(_results, segmenter), batches, threads) as found:
            parts = []
            for batch, part in found:
                parts.append(part)
                bar.update(len(batch.columns.sizes))
                if batch.ends_block is not None:
                    block = batch.ends_block
                    results = _Results(*map(_joined, zip(*parts, strict=True)))
                    require_whole_pixels(dataset, replace(block, hits=results.hits), segmenter)
                    _write(writer, block, results, segmenter, space)
                    parts = []
    return Path(out).expanduser()


class _Results(NamedTuple):
    """Arrays by name. Those with one row per hit are in the file's order."""

    hits: dict[str, NDArray]
    """`pos` and `x` after any transform, and the fields of a `Segmentation`."""
    events: dict[str, NDArray]
    """The fields of an `EventEstimate`, if the model gives one."""
    heads: dict[str, NDArray]


class _Batch(NamedTuple):
    """Some events of one block, as the file has them and as the model takes them."""

    columns: HitColumns
    data: Batch
    ends_block: HitColumns | None
    """The whole block, if these are its last events."""


def _batches(dataset: EventDataset, hits: int, events: int | None) -> Iterator[_Batch]:
    for block in dataset.blocks():
        runs = cut_into_runs(block.sizes, hits, events)
        for run in runs:
            columns = block.take(run)
            yield _Batch(columns, dataset.collate(columns), block if run is runs[-1] else None)


@torch.inference_mode()
def _results(segmenter: Segmenter, batch: _Batch) -> tuple[_Batch, _Results]:
    found = segmenter.reconstruct(batch.data)
    order = file_order(batch.data, batch.columns, segmenter.views)
    seen = {name: join_views(batch.data, segmenter.views, name) for name in ("pos", "x")}
    hits = {name: rows.cpu().numpy()[order] for name, rows in (seen | found.hits._asdict()).items()}
    estimate = {} if found.events is None else found.events._asdict()
    events = {name: rows.float().cpu().numpy() for name, rows in estimate.items()}
    heads = {}
    for name, head in segmenter.extra_heads.items():
        result = found.heads[name].cpu().numpy()
        heads[name] = result[order] if head.per == "hit" else result
    return batch, _Results(hits, events, heads)


def _no_results(segmenter: Segmenter) -> _Results:
    widths = {"pos": 2, "x": 1, "class_probability": len(segmenter.classes)}
    hits = {name: np.empty((0, width)) for name, width in widths.items()}
    shapes = {
        "vertex": (len(segmenter.views), 2),
        "class_probability": (len(EVENT_CLASSES),),
        "energy": (),
    }
    events = {name: np.empty((0, *shape), np.float32) for name, shape in shapes.items()}
    prong: dict[str, NDArray] = {"prong": np.empty(0, np.int64)}
    return _Results(hits | prong, {} if segmenter.event_head is None else events, {})


def _joined(parts: Sequence[dict[str, NDArray]]) -> dict[str, NDArray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _write(
    writer: PredictionWriter,
    block: HitColumns,
    results: _Results,
    segmenter: Segmenter,
    space: Space,
) -> None:
    probability = results.hits["class_probability"]
    prong = results.hits["prong"]
    writer.append(block, probability, prong)
    writer.append_heads(results.heads)
    prongs = describe_prongs(
        block.event,
        block.hits | results.hits,
        prong,
        probability,
        len(segmenter.views),
        results.events.get("vertex"),
        **dict(space),
    )
    writer.append_table("prongs", block, prongs._asdict())
    if results.events:
        numbers = np.arange(len(block.sizes))
        writer.append_table("events", block, {"event": numbers} | results.events)
        writer.append_centres(replace(block, hits=results.hits))
