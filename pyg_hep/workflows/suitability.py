"""Refuses events that a segmenter would get wrong, because they are in other units."""

import math

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.io.hits import HitColumns
from pyg_hep.models import Segmenter
from pyg_hep.units import (
    ACROSS,
    ALONG,
    MEAN_VALUE,
    VALUE,
    Usual,
    axes_are_swapped,
    measure_usual,
    unlike,
)

__all__ = ["require_same_units", "require_whole_pixels"]

_SAMPLE_EVENTS = 400
_SAMPLE_HITS = 100_000


def require_same_units(dataset: EventDataset, segmenter: Segmenter) -> None:
    """Judge a sample of the events. A scale that the user has given is taken on trust."""
    scales = segmenter.normalization
    options = dataset.options
    sample = dataset.sample(_SAMPLE_EVENTS, _SAMPLE_HITS)
    if options.swap_axes is None and axes_are_swapped(sample, len(dataset.views)):
        raise InputError(
            f"{dataset.name}: its views agree on their second coordinate, but the model takes the "
            f"first as the one that they share; give --swap-axes, or --no-swap-axes if it is right"
        )
    found, events = measure_usual(sample, scales.pixel)
    differ = unlike(scales.usual, found, events)
    if options.pos_scale is None and {ALONG, ACROSS} & set(differ):
        raise InputError(f"{dataset.name}: {_other_steps(found, segmenter)}")
    require_whole_pixels(dataset, sample, segmenter)
    for name in differ:
        if name not in (ALONG, ACROSS) and _own_name(name) not in (options.scale or {}):
            ours = math.exp(scales.usual[name][0])
            theirs = math.exp(found[name][0])
            name = _own_name(name)
            raise InputError(
                f"{dataset.name}: a hit's usual {name} is {theirs:.3g}, but the model was trained "
                f"on {ours:.3g}; convert it with about --scale {name}={ours / theirs:.3g}, give "
                f"--scale {name}=1 if the units are the same, or fine-tune with train --init"
            )


def require_whole_pixels(dataset: EventDataset, block: HitColumns, segmenter: Segmenter) -> None:
    """Refuse measured positions, such as centimetres, for a model that was trained on pixels."""
    pos = block.hits["pos"]
    if segmenter.normalization.whole_positions and (between := pos != pos.round()).any():
        raise InputError(
            f"{dataset.name}: has positions between pixels, such as {pos[between][0]:g}, but the "
            f"model was trained on whole pixels, in {segmenter.geometry}; "
            f"convert them with --pos-scale ALONG ACROSS"
        )


def _own_name(name: str) -> str:
    return "value" if name in (VALUE, MEAN_VALUE) else name


def _other_steps(found: Usual, segmenter: Segmenter) -> str:
    trained = segmenter.normalization.usual
    ours, theirs = (
        " and ".join(f"{math.exp(own[axis][0]):.3g}" for axis in (ALONG, ACROSS) if axis in own)
        for own in (trained, found)
    )
    example = ""
    if (detector := segmenter.detector) is not None:
        example = f", as --pos-scale {1 / detector.pitch[0]:.5g} {1 / detector.pitch[1]:.5g} for cm"
    return (
        f"neighbouring hits are usually {theirs} apart along the two axes, but the model was "
        f"trained on {ours}; convert them with --pos-scale ALONG ACROSS{example}, give "
        f"--pos-scale 1 1 if the units are the same, or fine-tune with train --init"
    )
