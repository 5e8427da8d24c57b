"""Segments files of events."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep.data import EventDataset, Source, in_file_order, open_dataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns, cut_into_runs
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.origin import Origin, digest
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.predictions import PredictionWriter, Space
from pyg_hep.io.replacing import require_own_output
from pyg_hep.models import Model, Segmenter
from pyg_hep.models.segmentation.event_head import EventEstimate
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.pretrained.model_file import model_digest
from pyg_hep.progress import progress_bar
from pyg_hep.prongs import describe_prongs
from pyg_hep.schema import EVENT_CLASSES
from pyg_hep.workflows.jobs import Job, job_share
from pyg_hep.workflows.models import segmenter_for
from pyg_hep.workflows.suitability import require_whole_pixels

__all__ = ["predict"]

# By whether the model is on the CPU, where larger batches fall out of the cache and run slower.
_BATCH_HITS = {True: 6_000, False: 100_000}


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
    batch_hits = _BATCH_HITS[segmenter.head.output.weight.is_cpu] if batch_size is None else hits
    space = Space(pixel=segmenter.normalization.pixel, detector=segmenter.detector)
    reading = ReadOptions.read(
        {"classes": segmenter.labels} | dataset.options.of_units(), "options"
    )
    names = {"classes": segmenter.classes, "views": segmenter.views}
    names |= {} if segmenter.event_head is None else {"event_classes": EVENT_CLASSES}
    with (
        atomic_file(out, inputs) as scratch,
        PredictionWriter(scratch, hits, dataset.paths, space, reading, **names) as writer,
        progress_bar(progress, "segmenting", len(dataset)) as bar,
        torch.inference_mode(),
    ):
        writer.set_attributes(**origin.attributes())
        # A file of no events gets its empty tables too.
        _write(writer, dataset.columns([]), _no_results(segmenter), segmenter, space)
        for block in dataset.blocks():
            parts = []
            for events in cut_into_runs(block.sizes, batch_hits, batch_size):
                parts.append(_results(dataset, block.take(events), segmenter))
                bar.update(len(events))
            results = [np.concatenate(column) for column in zip(*parts, strict=True)]
            require_whole_pixels(dataset, replace(block, hits={"pos": results[0]}), segmenter)
            _write(writer, block, results, segmenter, space)
    return Path(out).expanduser()


def _results(dataset: EventDataset, columns: HitColumns, segmenter: Segmenter) -> list[NDArray]:
    """`pos` and `x` after any transform, a `Segmentation`, and any `EventEstimate`."""
    batch = dataset.collate(columns)
    found = segmenter.reconstruct(batch)
    seen = (join_views(batch, dataset.views, name) for name in ("pos", "x"))
    by_hit = in_file_order([*seen, *found.hits], batch, columns, dataset.views)
    return by_hit + [rows.cpu().numpy() for rows in found.events or ()]


def _no_results(segmenter: Segmenter) -> list[NDArray]:
    results: list[NDArray] = [np.empty((0, width)) for width in (2, 1, len(segmenter.classes))]
    results.append(np.empty(0, np.int64))
    shapes = (
        []
        if segmenter.event_head is None
        else [(len(segmenter.views), 2), (len(EVENT_CLASSES),), ()]
    )
    return results + [np.empty((0, *shape)) for shape in shapes]


def _write(
    writer: PredictionWriter,
    block: HitColumns,
    results: list[NDArray],
    segmenter: Segmenter,
    space: Space,
) -> None:
    pos, x, probability, prong, *whole = results
    writer.append(block, probability, prong)
    events = {
        n: rows.astype(np.float32) for n, rows in zip(EventEstimate._fields, whole, strict=False)
    }
    views, vertex = len(segmenter.views), events.get("vertex")
    prongs = describe_prongs(
        block.event,
        block.hits | {"pos": pos, "x": x},
        prong,
        probability,
        views,
        vertex,
        **dict(space),
    )
    writer.append_table("prongs", block, prongs._asdict())
    if events:
        writer.append_table("events", block, {"event": np.arange(len(block.sizes))} | events)
        writer.append_centres(replace(block, hits={"pos": pos}))
