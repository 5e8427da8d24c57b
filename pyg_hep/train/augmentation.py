"""Random changes to training events, so that a segmenter survives a real detector."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_hep import ops
from pyg_hep.models.segmentation.clusters import Clusters
from pyg_hep.models.segmentation.points import Points
from pyg_hep.schema import NONE

__all__ = ["LabelledHits", "pile_up", "scatter_prongs", "vary_readout"]

_EVENT_GAIN = 0.1
_VIEW_GAIN = 0.05
_HIT_GAIN = 0.12
_FEATURE_GAIN = 0.1
_MOST_DEAD = 0.06
_DEAD_BLOCKS = (1, 2, 8)
_MOST_THRESHOLD = 0.35
_MOST_SPLIT = 0.5
_MOST_PILED_EVENTS = 3
# Of scattered prongs: how many share an event, the side of the room for each, and their length if
# they are cut. The last two are in pixels.
_PRONGS_TOGETHER = (1, 80)
_ROOM = (8, 40)
_CUT_LENGTH = (8, 40)
_GAP = (3, 24)
_LEAST_ELONGATION = 0.97


class LabelledHits(NamedTuple):
    """What `Segmenter.inputs` gives, and each hit's truth."""

    inputs: Tensor
    hits: Points
    label: Tensor
    prong: Tensor
    source: Tensor
    """The row of the batch that each hit comes from."""

    def rows(self, index: Tensor) -> LabelledHits:
        """Some of the hits. A rising `index` keeps them view after view."""
        hits = replace(self.hits, pos=self.hits.pos[index], group=self.hits.group[index])
        return LabelledHits(
            self.inputs[index], hits, self.label[index], self.prong[index], self.source[index]
        )


def vary_readout(sample: LabelledHits, value_scale: float, fitted_hits: bool) -> LabelledHits:
    """Give each event other gains, dead channels and thresholds.

    If its hits were fitted to pulses, and are not pixels, some large ones are also cut in two.
    """
    hits = sample.hits
    event = hits.event
    group = hits.group
    device = hits.pos.device

    def uniform(index: Tensor) -> Tensor:
        return torch.rand(hits.num_groups).to(device)[index]

    def normal(index: Tensor) -> Tensor:
        return torch.randn(hits.num_groups).to(device)[index]

    roughness = _HIT_GAIN * uniform(group) * torch.randn(len(event)).to(device)
    gains = [_EVENT_GAIN * normal(event) + _VIEW_GAIN * normal(group) + roughness]
    gains += [_FEATURE_GAIN * normal(event) for _ in range(sample.inputs.size(1) - 1)]
    inputs = sample.inputs * torch.stack(gains, dim=1).exp()
    value = inputs[:, 0].abs() / value_scale

    width = _DEAD_BLOCKS[int(torch.randint(len(_DEAD_BLOCKS), ()))]
    block, blocks = ops.assign_voxels(hits.pos[:, 1:], width, group)
    alive = torch.rand(len(blocks)).to(device)[block] > _MOST_DEAD * uniform(event)
    kept = alive & (value > _MOST_THRESHOLD * uniform(event) ** 3)
    split = (torch.rand(len(event)).to(device) < _MOST_SPLIT * uniform(event) ** 2) & (value > 1.5)

    index = torch.repeat_interleave(kept * (1 + (split & fitted_hits)))
    sample = sample._replace(inputs=inputs).rows(index)
    first = (index[:-1] == index[1:]).nonzero().squeeze(1)
    share = 0.2 + 0.6 * torch.rand(len(first))
    gap = 1 + 2 * torch.rand(len(first))
    for rows, own, shift in (first, share, share - 1), (first + 1, 1 - share, share):
        sample.inputs[rows, 0] *= own.to(device)
        sample.hits.pos[rows, 0] += (shift * gap).to(device)
    return sample


def pile_up(sample: LabelledHits) -> LabelledHits:
    """Lay a few events over each other, each moved by up to a few times its own size."""
    hits = sample.hits
    if not len(hits.pos):
        return sample
    offsets = hits.pos - hits.reduced(ops.segment_mean, hits.pos, hits.group)
    spread = (4 + 24 * float(torch.rand(())) ** 2) * offsets.square().mean(dim=0).sqrt()
    together = int(torch.randint(2, _MOST_PILED_EVENTS + 1, ()))
    sample = sample._replace(prong=_prong_numbers(sample).masked_fill(sample.prong == NONE, NONE))
    return _moved(sample, hits.event, spread, hits.event // together)


def scatter_prongs(sample: LabelledHits) -> LabelledHits:
    """Deal the prongs out to new events, in which each lies at a place of its own.

    Hits with no prong are dropped, since they would lie around nothing. Most times the prongs are
    cut into short ones, which look alike, and whose class is left open. Those are dealt out too,
    or else the parts of a track stay in line, with gaps between them.
    """
    if not bool((sample.prong != NONE).any()):
        return sample
    sample = sample.rows((sample.prong != NONE).nonzero().squeeze(1))
    sample = sample._replace(prong=_prong_numbers(sample))
    prong = sample.prong
    kind = float(torch.rand(()))
    if kind < 0.4:
        sample = _cut(sample, torch.ones_like(prong))
        prong = sample.prong
    elif kind < 0.8:
        sample = _cut(sample, _is_track(sample))
    hits = sample.hits
    prongs = int(prong.max()) + 1
    in_view = prong * len(hits.views) + hits.view
    along = ops.segment_mean(hits.pos[:, :1], prong, prongs)[prong]
    across = ops.segment_mean(hits.pos[:, 1:], in_view, prongs * len(hits.views))[in_view]
    centred = replace(hits, pos=hits.pos - torch.cat([along, across], dim=1).round())

    together = round(_log_uniform(*_PRONGS_TOGETHER))
    side = _log_uniform(*_ROOM) * together**0.5
    aspect = _log_uniform(0.1, 10)
    spread = hits.pos.new_tensor([side * aspect, side / aspect])
    event = (torch.randperm(prongs) // together).to(prong.device)[prong]
    return _moved(sample._replace(hits=centred), prong, spread, event)


def _cut(sample: LabelledHits, chosen: Tensor) -> LabelledHits:
    """Cut the prongs of the chosen hits along the shared axis, and pull their parts apart."""
    pos = sample.hits.pos
    part = (pos[:, :1] / _log_uniform(*_CUT_LENGTH)).floor() * chosen.unsqueeze(1)
    gap = (_GAP[0] * (_GAP[1] / _GAP[0]) ** torch.rand(int(sample.prong.max()) + 1, 1)).round()
    pos = torch.cat([pos[:, :1] + part * gap.to(pos)[sample.prong], pos[:, 1:]], dim=1)
    prong = ops.assign_voxels(part, 1, sample.prong).voxel
    hits = replace(sample.hits, pos=pos)
    return sample._replace(hits=hits, label=torch.full_like(prong, NONE), prong=prong)


def _is_track(sample: LabelledHits) -> Tensor:
    """Whether each hit's prong is a thin line in every view."""
    hits = sample.hits
    prong = sample.prong
    keys, part = (prong * len(hits.views) + hits.view).unique(return_inverse=True)
    elongation = Clusters.of(hits, sample.inputs[:, 0], part, len(keys)).column("elongation")[part]
    return -ops.segment_max(-elongation, prong, int(prong.max()) + 1)[prong] > _LEAST_ELONGATION


def _log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** float(torch.rand(()))


def _prong_numbers(sample: LabelledHits) -> Tensor:
    """Numbers that differ between events too."""
    hits = sample.hits
    return (sample.prong * hits.num_events + hits.event).unique(return_inverse=True)[1]


def _moved(sample: LabelledHits, part: Tensor, spread: Tensor, event: Tensor) -> LabelledHits:
    """Move each part by up to `spread`, equally along the shared axis in all views, into `event`.

    Of two hits that land on one spot, the first stays.
    """
    hits = sample.hits
    events = int(event.max()) + 1
    shifts = torch.rand(int(part.max()) + 1, 1 + len(hits.views)).to(hits.pos)[part]
    shifts = torch.cat([shifts[:, :1], shifts.gather(1, 1 + hits.view.unsqueeze(1))], dim=1)
    hits = Points(
        hits.pos + (shifts * spread).round(), hits.view * events + event, hits.views, events
    )
    spot, spots = ops.assign_voxels(hits.pos, 1 / 64, hits.group)
    rows = torch.arange(len(spot), device=spot.device)
    first = torch.full_like(spots, len(spot)).scatter_reduce(0, spot, rows, "amin")
    return sample._replace(hits=hits).rows(first.sort().values)
