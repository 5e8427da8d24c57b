"""Segments files of events."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep.data import Source, in_file_order, open_dataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns, cut_into_runs
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.predictions import write_predictions
from pyg_hep.models import Model
from pyg_hep.pretrained import DEFAULT_SEGMENTER
from pyg_hep.progress import progress_bar
from pyg_hep.prongs import describe_prongs
from pyg_hep.workflows.jobs import Job, job_share
from pyg_hep.workflows.models import require_same_units, segmenter_for

__all__ = ["predict"]

# By whether the model is on the CPU, where larger batches fall out of the cache and run slower.
_BATCH_HITS = {True: 6_000, False: 100_000}


def predict(
    data: Source,
    out: PathLike,
    model: Model | PathLike = DEFAULT_SEGMENTER,
    *,
    batch_size: int | None = None,
    job: Job = (0, 1),
    device: str | None = None,
    progress: bool = True,
) -> Path:
    """Write each hit's class probabilities and prong, in the input's order, and a table of prongs.

    Args:
        data: Files, as for `open_dataset`, or an open data set. They need no truth.
        out: The HDF5 file to write.
        model: A segmenter, or anything that `load_model` takes.
        batch_size: The most events in a batch. The default suits the processor's cache.
        job: For an array: this job's number, from 0, and how many jobs share the events.
        device: `cpu`, `cuda` or `cuda:N`. By default a model stays where it is, and a file is
            loaded onto the GPU if there is one.
        progress: Show a progress bar.

    Returns:
        `out`.
    """
    if batch_size is not None and batch_size < 1:
        raise InputError(f"expected a batch size of at least 1, got {batch_size}")
    dataset = open_dataset(data)
    segmenter, inputs = segmenter_for(dataset, model, device)
    share = job_share(job, out, len(dataset), dataset.sizes)
    dataset = dataset if len(share) == len(dataset) else dataset[share.start : share.stop]
    hits = int(dataset.sizes.sum())
    batch_hits = _BATCH_HITS[segmenter.head.output.weight.is_cpu] if batch_size is None else hits
    with (
        atomic_file(out, inputs) as scratch,
        write_predictions(
            scratch, hits, dataset.paths, classes=segmenter.classes, views=segmenter.views, job=job
        ) as writer,
        progress_bar(progress, "segmenting", len(dataset)) as bar,
        torch.inference_mode(),
    ):

        def write(block: HitColumns, probability: NDArray, prong: NDArray) -> None:
            writer.append(block, probability, prong)
            table = describe_prongs(block.event, block.hits, prong, probability, len(dataset.views))
            writer.append_prongs(block, table._asdict())

        # A file of no events gets its empty table too.
        write(dataset.columns([]), np.empty((0, len(segmenter.classes))), np.empty(0, np.int64))
        for block in dataset.blocks():
            require_same_units(dataset, block, segmenter)
            probabilities, prongs = [], []
            for events in cut_into_runs(block.sizes, batch_hits, batch_size):
                columns = block.take(events)
                batch = dataset.collate(columns)
                result = segmenter.segment(batch)
                probability, prong = in_file_order(result, batch, columns, dataset.views)
                probabilities.append(probability)
                prongs.append(prong)
                bar.update(len(events))
            write(block, np.concatenate(probabilities), np.concatenate(prongs))
    return Path(out).expanduser()
