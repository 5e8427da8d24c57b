"""Measures the scales of a segmenter's training data, in one pass over it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_hep import ops
from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns
from pyg_hep.models import Normalization, Segmenter, SegmenterConfig
from pyg_hep.models.segmentation.prong_finders import PRONG_FINDERS
from pyg_hep.schema import EVENT_TRUTH, NONE
from pyg_hep.units import ACROSS, ALONG, VALUE, measure_usual, unlike

__all__ = ["has_same_steps", "measure_scales"]

_SAMPLE_EVENTS = 4000
_SAMPLE_HITS = 500_000
_SHALLOW_SHARE = 2 / 3


def has_same_steps(dataset: EventDataset, source: Segmenter) -> bool:
    """Whether positions are in the source's units, so that its pixel and detector still hold."""
    scales = source.normalization
    found, events = measure_usual(dataset.sample(_SAMPLE_EVENTS, _SAMPLE_HITS), scales.pixel)
    trained = {axis: scales.usual[axis] for axis in (ALONG, ACROSS) if axis in scales.usual}
    if len(source.views) != len(dataset.views):
        return False
    return (
        not unlike(trained, found, events)
        if trained
        else tuple(_measure_pixel(dataset)) == scales.pixel
    )


def measure_scales(dataset: EventDataset, design: SegmenterConfig) -> Normalization:
    """This pass also reports a bad hit now, and not hours into training."""
    features = design.features
    if features is None:
        features = tuple(name for name in dataset.features if name not in design.head_truth)
    most_prongs = PRONG_FINDERS[design.prongs].most_prongs(design.prong_channels)
    hits = 0
    labelled = 0
    value = 0.0
    whole = True
    total, square = np.zeros((2, 2 + len(features)))
    unknown: set[Any] = set(EVENT_TRUTH if design.event_head else ())
    for block in map(dataset.as_seen, dataset.blocks()):
        unknown -= {name for name in unknown if _is_known(name, block.events[name]).any()}
        if most_prongs is not None:
            _require_slots(dataset, block, most_prongs)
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
    usual = measure_usual(dataset.sample(_SAMPLE_EVENTS, _SAMPLE_HITS), tuple(pixel))[0]
    mean = total / hits
    spread = np.sqrt(np.maximum(square / hits - mean**2, 0))
    return Normalization(
        value_scale=value / hits or 1.0,
        pos_mean=tuple(mean[:2] / pixel),
        pos_std=tuple(np.maximum(spread[:2] / pixel, 1)),
        pixel=tuple(pixel),
        whole_positions=whole,
        unknown_truth=tuple(sorted(unknown)),
        usual={name: usual[name] for name in (VALUE, ALONG, ACROSS, *features) if name in usual},
        features={name: (mean[n], spread[n] or 1.0) for n, name in enumerate(features, start=2)},
    )


def _is_known(name: str, truth: NDArray) -> NDArray:
    return truth != NONE if name == "event_class" else np.isfinite(truth)


def _require_slots(dataset: EventDataset, block: HitColumns, slots: int) -> None:
    if (prongs := block.count_prongs()).max() > slots:
        raise InputError(
            f"{dataset.name}: event {block.events['event_id'][prongs.argmax()]} has "
            f"{prongs.max()} prongs, too many for the slots; raise segmenter.prong_channels"
        )


def _measure_pixel(dataset: EventDataset) -> NDArray:
    """The usual step between neighbouring hits, in events that are spread over the files."""
    sample = dataset.sample(_SAMPLE_EVENTS, _SAMPLE_HITS)
    pos = torch.from_numpy(sample.hits["pos"])
    events = len(sample.sizes)
    group = torch.from_numpy(sample.hits["view"].astype(np.int64) * events + sample.event)
    source, target = ops.knn_graph(pos, 2, group)
    gaps = (pos[source] - pos[target]).abs().T.numpy()
    on_lattice = (pos == pos.round()).all(dim=0).tolist()
    pixel = np.array([_step(own, whole) for own, whole in zip(gaps, on_lattice, strict=True)])
    steps = (pos[:, 0] - pos[:1, 0]).numpy() / pixel[0]
    if on_lattice == [False, True] and np.abs(steps - steps.round()).max(initial=0) > 0.01:
        # A drift time has no step of its own. A track at 45 degrees moves one pixel per wire, and
        # in a beam, with its forward tracks and dense showers, few hits are steeper than that.
        wire = pos[:, 1].double() / pixel[1]
        line = group * int(wire.max() - wire.min() + 3) + (wire - wire.min()).round().long()
        hit, following = ops.knn(pos[:, :1], pos[:, :1], 1, line, line + 1)
        pixel[0] = _step((pos[hit, 0] - pos[following, 0]).abs().numpy(), False, _SHALLOW_SHARE)
    return pixel


def _step(gaps: NDArray, on_lattice: bool, share: float = 0.5) -> float:
    """A lattice's spacing, or the usual gap between neighbours where there is no lattice."""
    if not len(gaps := gaps[gaps > 0]):
        return 1.0
    if on_lattice and gaps.max() < 2**53:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    return float(f"{np.quantile(gaps, share):.4g}")
