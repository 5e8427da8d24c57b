"""Builds a segmenter for a data set, from the scales that one pass over it measures."""

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep import ops
from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns
from pyg_hep.models import Normalization, Segmenter, SegmenterConfig
from pyg_hep.pretrained.model_file import segmenter_class
from pyg_hep.schema import NONE

__all__ = ["measure_scales", "new_segmenter"]

_SAMPLE_EVENTS, _SAMPLE_HITS = 4000, 500_000
# Fine-tuning keeps a model's scales if the new data's are within this factor.
_SAME_SCALE = 2.0
# Events with more hits than this have long tracks, which larger voxels describe as well.
_MANY_HITS = 600
_LARGE_VOXELS = {"voxel_size": (4.0, 4.0), "region_sizes": ((16.0, 16.0), (64.0, 64.0))}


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
    design = _completed(design, dataset, is_new=source is None)
    return segmenter_class(design)(design, dataset.views, dataset.classes, scales, geometry)


def _completed(design: SegmenterConfig, dataset: EventDataset, is_new: bool) -> SegmenterConfig:
    """The design, with what it leaves to the data."""
    has_truth = "vertex" in dataset.optional
    if design.event_head and not has_truth:
        raise InputError(f"{dataset.name}: has no event truth, which segmenter.event_head needs")
    chosen: dict[str, object] = {}
    if design.event_head is None and has_truth and design.retired is None:
        chosen["event_head"] = True
    if is_new and design.hybrid is not None and dataset.sizes.mean() > _MANY_HITS:
        unset = {n: size for n, size in _LARGE_VOXELS.items() if getattr(design.hybrid, n) is None}
        chosen["hybrid"] = design.hybrid.model_copy(update=unset)
    return design.model_copy(update=chosen)


def measure_scales(dataset: EventDataset, design: SegmenterConfig) -> Normalization:
    """This pass also reports a bad hit now, and not hours into training."""
    features = dataset.features if design.features is None else design.features
    hits, labelled, value, whole = 0, 0, 0.0, True
    total, square = np.zeros((2, 2 + len(features)))
    for block in dataset.blocks():
        if design.prongs == "slots":
            _require_slots(dataset, block, design.prong_channels)
        columns = np.array([*block.hits["pos"].T, *(block.hits[n] for n in features)], np.float64)
        hits += columns.shape[1]
        total += columns.sum(axis=1)
        square += (columns**2).sum(axis=1)
        whole = whole and bool((columns[:2] == columns[:2].round()).all())
        value += float(np.abs(block.hits["x"]).sum(dtype=np.float64))
        labelled += int(((block.hits["y"] != NONE) | (block.hits["prong"] != NONE)).sum())
    if not labelled:
        raise InputError(f"{dataset.name}: no hit has a true class or prong to train on")
    pixel = np.array(design.pixel or _measure_pixel(dataset))
    mean = total / hits
    spread = np.sqrt(np.maximum(square / hits - mean**2, 0))
    return Normalization(
        value_scale=value / hits or 1.0,
        pos_mean=tuple(mean[:2] / pixel),
        pos_std=tuple(np.maximum(spread[:2] / pixel, 1)),
        pixel=tuple(pixel),
        whole_positions=whole,
        features={name: (mean[n], spread[n] or 1.0) for n, name in enumerate(features, start=2)},
    )


def _require_slots(dataset: EventDataset, block: HitColumns, slots: int) -> None:
    if (prongs := block.count_prongs()).max() > slots:
        raise InputError(
            f"{dataset.name}: event {block.events['event_id'][prongs.argmax()]} has "
            f"{prongs.max()} prongs, too many for the slots; raise segmenter.prong_channels"
        )


def _measure_pixel(dataset: EventDataset) -> NDArray:
    """The usual step between neighbouring hits, in events that are spread over the files."""
    fitting = int(_SAMPLE_HITS / max(dataset.sizes.mean(), 1)) + 1
    chosen = np.linspace(0, len(dataset) - 1, min(len(dataset), _SAMPLE_EVENTS, fitting))
    sample = dataset.columns(chosen.round().astype(np.int64))
    pos, events = torch.from_numpy(sample.hits["pos"]), len(sample.sizes)
    group = torch.from_numpy(sample.hits["view"].astype(np.int64) * events + sample.event)
    source, target = ops.knn_graph(pos, 2, group)
    gaps = (pos[source] - pos[target]).abs().T.numpy()
    on_lattice = (pos == pos.round()).all(dim=0).tolist()
    pixel = np.array([_step(own, whole) for own, whole in zip(gaps, on_lattice, strict=True)])
    steps = (pos[:, 0] - pos[:1, 0]).numpy() / pixel[0]
    if on_lattice == [False, True] and np.abs(steps - steps.round()).max(initial=0) > 0.01:
        # A drift time has no step of its own. Tracks at random angles move one pixel per wire.
        wire = pos[:, 1].double() / pixel[1]
        line = group * int(wire.max() - wire.min() + 3) + (wire - wire.min()).round().long()
        hit, following = ops.knn(pos[:, :1], pos[:, :1], 1, line, line + 1)
        pixel[0] = _step((pos[hit, 0] - pos[following, 0]).abs().numpy(), False)
    return pixel


def _step(gaps: NDArray, on_lattice: bool) -> float:
    """A lattice's spacing, or the usual gap between neighbours where there is no lattice."""
    if not len(gaps := gaps[gaps > 0]):
        return 1.0
    if on_lattice and gaps.max() < 2**53:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    return float(f"{np.median(gaps):.4g}")
