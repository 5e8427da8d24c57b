"""Forms prongs in three steps, each of which joins what the last one made.

1. A fragment is the hits of one voxel whose embeddings are close.
2. A piece is a set of fragments in one view. A perceptron scores neighbouring fragments.
3. A prong is a set of pieces in any views. Another perceptron scores pairs of pieces.

An embedding alone cannot tell many similar tracks apart. Pairs can, since they see geometry.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyg_hep import ops
from pyg_hep.models.segmentation.backbone import Backbone
from pyg_hep.models.segmentation.clusters import CLUSTER_CHANNELS, PAIR_CHANNELS, Clusters
from pyg_hep.models.segmentation.outputs import HitOutputs
from pyg_hep.models.segmentation.prong_finders.embedding import EmbeddedProngs
from pyg_hep.nn.block import Linear
from pyg_hep.ops.backend import at_least_float32
from pyg_hep.ops.checks import assume
from pyg_hep.ops.dense import Rows, in_turn
from pyg_hep.ops.formula import Columns, formula, pair_features
from pyg_hep.schema import NONE

__all__ = ["LinkedProngs"]

_FRAGMENT_RADIUS = 1.2  # in the embedding
_FRAGMENT_NEIGHBORS = 8
_MOST_GAP = 1.4  # between neighbouring fragments, in voxels
# A piece is paired with this many by each of its ends, in each other view, and by their size.
_END_NEIGHBORS = 10
_OTHER_VIEW_NEIGHBORS = 8
_LARGEST_PIECES = 12
# Fragments are joined from this logit on, which leaves doubtful cases to the pieces.
_CERTAIN = 1.0
# A piece on its own is rarely a whole prong, so pieces are joined on less than even odds.
_LIKELY = -0.8
_SCORER_WIDTH = 64
_LOSS_WEIGHT = 0.7


class _Links(NamedTuple):
    """One step's clusters and scored pairs."""

    cluster: Tensor
    """The cluster of each hit."""
    clusters: Clusters
    pairs: Tensor
    logit: Tensor

    def weight(self) -> Tensor:
        """How many pairs of hits each pair of clusters stands for."""
        first, second = ops.look_up(self.clusters.column("size"), self.pairs).unbind()
        return first * second

    def joined(self, least_logit: float) -> Tensor:
        """For each hit, a number that it shares with the hits that are now joined to it."""
        centres = self.clusters.centres
        score = self.logit.sigmoid() - 1 / (1 + math.exp(-least_logit))
        name = ops.average_linkage(
            self.pairs, score, self.weight(), centres.view, len(centres.views)
        )
        return ops.look_up(name, self.cluster)


class LinkedProngs(EmbeddedProngs):
    """Any number of prongs, in time that grows as the hits do."""

    def __init__(self, channels: int, backbone: Backbone) -> None:
        super().__init__(channels, backbone)
        width = backbone.out_channels
        self.voxel_size = backbone.fragment_size
        self.norm = nn.LayerNorm(width)
        self.fragments = _PairScorer(width, channels)
        self.pieces = _PairScorer(width, channels)

    def pair_loss(self, outputs: HitOutputs, prong: Tensor) -> Tensor | float:
        """That of both perceptrons, on the clusters that the hits of true prongs form."""
        rows = (prong != NONE).nonzero().squeeze(1)
        steps = self._steps(outputs.rows(rows)) if len(rows) else ()
        return _LOSS_WEIGHT * sum(_link_loss(links, prong[rows]) for links in steps)

    def assign(self, outputs: HitOutputs) -> Tensor:
        """The prong of each hit, counted from 0 in each event."""
        *_, pieces = self._steps(outputs)
        hits = outputs.hits
        name = pieces.joined(_LIKELY).unsqueeze(1).double()
        prong, event = ops.assign_voxels(name, 1, hits.event)
        counts = ops.segment_sum(torch.ones_like(event), event, hits.num_events)
        return prong - ops.look_up(counts.cumsum(0) - counts, hits.event)

    def _steps(self, outputs: HitOutputs) -> Iterator[_Links]:
        """The scored pairs of fragments, and then those of pieces."""
        hits = outputs.hits
        head = at_least_float32(outputs.prong_features)
        embedding = head[:, :-1]
        seed_score = head[:, -1]
        normal = at_least_float32(in_turn(outputs.features, self.norm))
        features = torch.cat([normal, embedding], dim=1)

        voxel = ops.assign_voxels(hits.pos, self.voxel_size, hits.group).voxel
        within = ops.cluster_embeddings(embedding, seed_score, voxel, _FRAGMENT_RADIUS)
        fragment, voxels = ops.assign_voxels(within.unsqueeze(1), 1, voxel)
        fragments = Clusters.of(hits, outputs.value, fragment, voxels.size(0))
        pairs = _pairs_of_fragments(fragments, self.voxel_size)
        logit = self.fragments(features, fragment, fragments, pairs)
        links = _Links(fragment, fragments, pairs, logit)
        yield links

        # With all hits at one place, this only numbers the joined fragments from 0 up.
        piece, names = ops.assign_voxels(hits.pos * 0, 1, links.joined(_CERTAIN))
        pieces = Clusters.of(hits, outputs.value, piece, names.size(0))
        pairs = _pairs_of_pieces(pieces)
        yield _Links(piece, pieces, pairs, self.pieces(features, piece, pieces, pairs))


class _PairScorer(nn.Module):
    """The logit that two clusters belong to one prong."""

    def __init__(self, width: int, embedding_channels: int) -> None:
        super().__init__()
        self.embedding_channels = embedding_channels
        self.own = Linear(width + embedding_channels + CLUSTER_CHANNELS, 2 * _SCORER_WIDTH)
        self.relation = Linear(PAIR_CHANNELS + embedding_channels, _SCORER_WIDTH, bias=False)
        self.hidden = Linear(_SCORER_WIDTH, _SCORER_WIDTH)
        self.output = Linear(_SCORER_WIDTH, 1)
        self.activation = nn.SiLU()

    def forward(self, features: Tensor, index: Tensor, clusters: Clusters, pairs: Tensor) -> Tensor:
        """`features` are the hits', and end in their embedding."""
        mean = ops.segment_mean(features, index, clusters.table.size(0))
        own = in_turn(torch.cat([mean, clusters.shapes()], dim=1), self.own)
        as_first, as_second = at_least_float32(own).chunk(2, dim=1)
        first, second = pairs.unbind()
        embedding = mean[:, -self.embedding_channels :].contiguous()
        apart = (embedding.index_select(0, first) - embedding.index_select(0, second)).square()
        relations = torch.cat([clusters.relations(pairs), apart.log1p()], dim=1)
        both = Rows(as_first, first), Rows(as_second, second)
        layers = self.activation, self.hidden, self.activation, self.output
        # What geometry and features add to the logit that the embedding alone gives.
        correction = in_turn(relations, self.relation, *both, *layers).squeeze(1)
        return 3 - 2 * apart.sum(dim=1).log1p() + correction


def _pairs_of_fragments(fragments: Clusters, voxel_size: tuple[float, float]) -> Tensor:
    """Neighbours with only a small gap between them. Wider gaps are left to the pieces."""
    pairs = fragments.centres.nearest_in_view(_FRAGMENT_NEIGHBORS)
    corners = torch.cat([fragments.point("lowest"), fragments.point("highest")], dim=1)
    gap = (pair_features(_gaps, corners, pairs) / corners.new_tensor(voxel_size)).amax(dim=1)
    close = (gap <= _MOST_GAP).nonzero().squeeze(1)
    assume(close.size(0) > 0)  # each fragment is paired with itself
    return pairs.index_select(1, close)


@formula
def _gaps(a: Columns, b: Columns) -> Columns:
    """Between two boxes, along each axis. A box is its lowest corner, and then its highest."""
    return (a[0] - b[2]).maximum(b[0] - a[2]), (a[1] - b[3]).maximum(b[1] - a[3])


def _pairs_of_pieces(pieces: Clusters) -> Tensor:
    """Each piece with its likely partners, once."""
    found = [_with_near_ends(pieces), _with_the_largest(pieces)]
    if len(pieces.centres.views) > 1:
        found.append(_with_a_like_extent(pieces))
    other, own = torch.cat(found, dim=1).unbind()
    count = pieces.table.size(0)
    key = (own * count + other).unique()
    assume(key.size(0) > 0)  # each piece is paired with itself
    own = key // count
    return torch.stack([key - own * count, own])


def _with_near_ends(pieces: Clusters) -> Tensor:
    """Pieces of one view, one of which may continue the other."""
    centres = pieces.centres
    places = torch.cat([pieces.point("start"), pieces.point("end")])
    ends = centres.at(places, torch.cat([centres.group] * 2))
    piece = torch.arange(centres.pos.size(0), device=places.device)
    return ops.look_up(torch.cat([piece] * 2), ends.nearest_in_view(_END_NEIGHBORS))


def _with_the_largest(pieces: Clusters) -> Tensor:
    """The far sparks of a shower would otherwise never be compared with its trunk."""
    smallness = pieces.column("size").reciprocal()
    event = pieces.centres.event
    return ops.knn(smallness, torch.zeros_like(smallness), _LARGEST_PIECES, event, event).flip(0)


def _with_a_like_extent(pieces: Clusters) -> Tensor:
    """Pieces of other views that begin and end at about the same place along the shared axis."""
    centres = pieces.centres
    # Of many pieces with one extent, each gets those at its own place in the other view.
    across = centres.pos[:, 1:]
    across = across - centres.reduced(ops.segment_mean, across, centres.group)
    extent = torch.column_stack(
        [pieces.column("lowest_x"), pieces.column("highest_x"), across / 100]
    )
    return centres.at(extent, centres.group).nearest_in_other_views(_OTHER_VIEW_NEIGHBORS, dims=3)


def _link_loss(links: _Links, prong: Tensor) -> Tensor:
    """Cross-entropy against the clusters' main prongs. A cluster's pairs weigh as its hits do."""
    other, own = links.pairs
    size = links.clusters.column("size")
    main = _main_prongs(links.cluster, prong, len(size))
    weight = links.weight().sqrt() * (own != other)
    weight *= (size / ops.segment_sum(weight, own, len(size)).clamp(min=1))[own]
    same = (main[own] == main[other]).to(weight)
    return functional.binary_cross_entropy_with_logits(
        links.logit.to(weight), same, weight, reduction="sum"
    )


def _main_prongs(cluster: Tensor, prong: Tensor, clusters: int) -> Tensor:
    """The true prong that most of each cluster's hits belong to."""
    part = ops.assign_voxels(prong.unsqueeze(1).double(), 1, cluster).voxel
    # The count goes in the high bits, so that the maximum carries its prong in the low ones.
    votes = (part.bincount()[part] << 32) + prong
    return cluster.new_zeros(clusters).scatter_reduce(0, cluster, votes, "amax") & 0xFFFFFFFF
