"""Builds a segmenter for a data set, from the scales that one pass over it measures."""

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep import ops
from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns
from pyg_hep.models import Normalization, Segmenter, SegmenterConfig
from pyg_hep.models.segmentation.points import Points
from pyg_hep.models.segmentation.slices import Pieces
from pyg_hep.schema import NONE

__all__ = ["measure_scales", "new_segmenter"]

_SAMPLE_EVENTS, _SAMPLE_HITS = 4000, 500_000
# A small sample would set the limit of crowding so low that ordinary events are cut.
_LEAST_CROWDING = 8.0
# Fine-tuning keeps a model's scales if the new data's are within this factor.
_SAME_SCALE = 2.0


def new_segmenter(
    design: SegmenterConfig, dataset: EventDataset, source: Segmenter | None = None
) -> Segmenter:
    """An untrained segmenter. `source` is the model whose weights it will be given."""
    geometry = dataset.require_map("training a segmenter", truth=True)
    scales = measure_scales(dataset, design)
    if source is not None:
        old = source.normalization
        ratios = np.r_[old.value_scale, old.pixel] / np.r_[scales.value_scale, scales.pixel]
        if len(source.views) == len(dataset.views) and np.abs(np.log(ratios)).max() < np.log(
            _SAME_SCALE
        ):
            kept = "value_scale", "pos_mean", "pos_std", "pixel"
            scales = scales.model_copy(update={name: getattr(old, name) for name in kept})
    return Segmenter(design, dataset.views, dataset.classes, scales, geometry)


def measure_scales(dataset: EventDataset, design: SegmenterConfig) -> Normalization:
    """This pass also reports a bad hit now, and not hours into training."""
    hits, labelled, value, pos, square, whole = 0, 0, 0.0, np.zeros(2), np.zeros(2), True
    for block in dataset.blocks():
        if design.prongs == "slots":
            _require_slots(dataset, block, design.prong_channels)
        at = block.hits["pos"].T.astype(np.float64, order="C")
        hits, pos, square = hits + at.shape[1], pos + at.sum(axis=1), square + (at**2).sum(axis=1)
        whole = whole and bool((at == at.round()).all())
        value += float(np.abs(block.hits["x"]).sum(dtype=np.float64))
        labelled += int(((block.hits["y"] != NONE) | (block.hits["prong"] != NONE)).sum())
    if not labelled:
        raise InputError(f"{dataset.name}: no hit has a true class or prong to train on")
    pixel, crowding = _measure_sample(dataset, design)
    mean = pos / hits / pixel
    return Normalization(
        value_scale=value / hits or 1.0,
        pos_mean=tuple(mean),
        pos_std=tuple(np.sqrt(np.maximum(square / hits / pixel**2 - mean**2, 1))),
        pixel=tuple(pixel),
        whole_positions=whole,
        most_crowding=crowding,
    )


def _require_slots(dataset: EventDataset, block: HitColumns, slots: int) -> None:
    if (prongs := block.count_prongs()).max() > slots:
        raise InputError(
            f"{dataset.name}: event {block.events['event_id'][prongs.argmax()]} has "
            f"{prongs.max()} prongs, too many for the slots; raise segmenter.prong_channels"
        )


def _measure_sample(dataset: EventDataset, design: SegmenterConfig) -> tuple[NDArray, float | None]:
    """The pixel and the limit of crowding, from events that are spread over the files."""
    fitting = int(_SAMPLE_HITS / max(dataset.sizes.mean(), 1)) + 1
    chosen = np.linspace(0, len(dataset) - 1, min(len(dataset), _SAMPLE_EVENTS, fitting))
    sample = dataset.columns(chosen.round().astype(np.int64))
    pos, events = torch.from_numpy(sample.hits["pos"]), len(sample.sizes)
    group = torch.from_numpy(sample.hits["view"].astype(np.int64) * events + sample.event)
    source, target = ops.knn_graph(pos, 2, group)
    gaps = (pos[source] - pos[target]).abs().T.numpy()
    pixel = np.array([_step(at, own) for at, own in zip(pos.T.numpy(), gaps, strict=True)])
    if design.hybrid is None or not design.hybrid.slices:
        return pixel, None
    hits = Points(pos / torch.from_numpy(pixel).float(), group, dataset.views, events)
    graph = ops.knn_graph(hits.pos, design.hybrid.neighbors, group, loop=True)
    return pixel, max(float(Pieces.of(hits, graph).crowding(hits).max()), _LEAST_CROWDING)


def _step(coordinates: NDArray, gaps: NDArray) -> float:
    """A lattice's spacing, or the usual gap between neighbours where there is no lattice."""
    if not len(gaps := gaps[gaps > 0]):
        return 1.0
    if (coordinates == coordinates.round()).all() and gaps.max() < 2**53:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    return float(f"{np.median(gaps):.4g}")
