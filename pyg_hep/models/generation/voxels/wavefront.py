"""When each voxel is drawn, and which sums of energy it sees.

The front moves one layer deeper at each step. Within a layer, outer rings lag behind inner ones,
and the sectors of a ring lag behind each other. So the voxels of one step are far apart, and can be
drawn independently, while the number of steps is only the number of layers plus the longest lag.

A pool is a set of voxels, such as one voxel, a ring or a layer. A voxel sees the energy that
earlier steps have put in some pools around it. Saved models depend on the tables here.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pyg_hep.models.generation.voxels.rings import NO_VOXEL, Rings
from pyg_hep.ops.kernels.wavefront import Front

__all__ = ["Wavefront"]

# Every eighth sector comes first, then those halfway between, and so on. Longer rings repeat this.
_SECTOR_LAG = np.array([0, 3, 2, 4, 1, 3, 2, 4])
_RING_LAG = 2
_BLOCK_LAYERS = 4
_WEDGES = 4
_OVERVIEW_BANDS = 15

# For each kind of pool, those that a voxel sees: the ones of its neighbours that are this many
# layers, rings and sectors away.
_SEEN = {
    "voxel": [
        *((layers, 0, 0) for layers in (-1, -2, -3)),
        *((layers, 0, side) for layers in (-1, 0, 1) for side in (-1, 1)),
        *((0, 0, side) for side in (-2, 2, 8)),
        *((layers, -1, 0) for layers in (-2, -1, 0, 1)),
        *((0, -1, side) for side in (-1, 1)),
    ],
    "column": [(-2, 0, 0), (-6, 0, 0), (-1, 0, -1), (-1, 0, 1), (-1, -1, 0), (-4, 1, 0)],
    "wedge": [(-1, 0, 0), (-5, 0, 0), (-1, 0, -4), (-1, 0, 4), (-1, 0, 8), (-1, -1, 0)],
    "ring": [(-3, 0, 0), (-2, 0, 0), (-1, 0, 0), (0, 0, 0), (-1, -1, 0), (0, -1, 0), (-1, 1, 0)],
    "layer": [(-6, 0, 0), (-2, 0, 0), (-1, 0, 0), (0, 0, 0), (2, 0, 0), (6, 0, 0)],
    "planned depth": [(-3, 0, 0), (0, 0, 0), (3, 0, 0)],
    "planned lean": [(-3, 0, 0), (0, 0, 0), (3, 0, 0)],
}


class Wavefront(nn.Module):
    """The tables for one calorimeter. They follow from its geometry, so they are not saved.

    The first pools are the voxels themselves. The last one stays empty, and stands in for a
    neighbour that does not exist. After it, `seen` counts on through the rows of `Plan.levels`.
    """

    step: Tensor
    """The step of each voxel."""
    layer: Tensor
    order: Tensor
    """The voxels, sorted by step."""
    seen: Tensor
    """The pools that each voxel sees, (slots, voxels)."""
    filled: Tensor
    """The pools that each voxel belongs to, (kinds, voxels)."""
    overview: Tensor
    """The pools that every step sees: bands in depth, and bands in radius."""
    known: Tensor
    """How many voxels of each pool in `seen` are drawn before the voxel that sees it."""
    _members: Tensor
    _pool_start: Tensor
    _seen_entry: Tensor
    _overview_entry: Tensor

    def __init__(self, rings: Rings) -> None:
        super().__init__()
        lag = _RING_LAG * rings.ring + _SECTOR_LAG[rings.sector % len(_SECTOR_LAG)]
        step = _numbered(rings.layer + lag)
        self.step_sizes: list[int] = np.bincount(step).tolist()
        self.step_starts: list[int] = np.cumsum([0, *self.step_sizes[:-1]]).tolist()

        pool_of = _pools(rings)
        filled = np.stack(list(pool_of.values()))
        overview = np.unique([pool_of["depth"], pool_of["radius"]])
        self.band = _numbered(pool_of["depth"][np.unique(rings.layer, return_index=True)[1]])
        empty_pool = filled.max() + 1
        self.pool_count = int(empty_pool) + 1
        pool_of["planned depth"] = self.pool_count + rings.layer
        pool_of["planned lean"] = self.pool_count + len(self.band) + rings.spoke
        rows = pool_of["planned lean"].max() + 1
        neighbors = {way: rings.neighbor(*way) for way in set().union(*_SEEN.values())}
        seen = np.stack(
            [
                np.where(neighbors[way] == NO_VOXEL, empty_pool, pool_of[kind][neighbors[way]])
                for kind, ways in _SEEN.items()
                for way in ways
            ]
        )

        # For training: an entry for each member of each pool, sorted by pool and then by step.
        steps = len(self.step_sizes)
        keys = (filled * steps + step).ravel()
        by_key = keys.argsort(kind="stable")
        keys = keys[by_key]
        pool_start = np.searchsorted(keys, np.arange(rows) * steps)

        def entries_before(pool: NDArray, step: NDArray) -> NDArray:
            return np.searchsorted(keys, pool * steps + step) - pool_start[pool]

        def last_entry(pool: NDArray, count: NDArray) -> NDArray:
            """Counted from 1, so that 0 can stand for none."""
            return np.where(count > 0, pool_start[pool] + count, 0)

        known = entries_before(seen, step)
        overview_known = entries_before(overview[:, None], np.arange(steps))
        # The levels of the plan follow those of the entries.
        plan_entry = len(keys) + seen - empty_pool
        tables = {
            "step": step,
            "layer": rings.layer,
            "order": step.argsort(kind="stable"),
            "seen": seen,
            "filled": filled,
            "overview": overview,
            "known": known,
            "_members": by_key % len(rings),
            "_pool_start": pool_start[keys // steps],
            "_seen_entry": np.where(seen > empty_pool, plan_entry, last_entry(seen, known)),
            "_overview_entry": last_entry(overview[:, None], overview_known),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        # The kernel's are unsigned, so that numba need not allow for negative indices.
        for_kernel = tables["order"], seen.T, filled.T, rings.layer, overview
        unsigned = (np.ascontiguousarray(table, np.uint32) for table in for_kernel)
        self.arrays = Front(self.pool_count, np.bincount(step), *unsigned)

    def true_inputs(self, images: Tensor, planned: Tensor) -> tuple[Tensor, Tensor]:
        """What the steps would see if they drew these images (voxels, showers), all at once.

        Returns log(1 + energy) of the pools in `seen` (slots, voxels, showers), and the energy of
        those in `overview` (pools, steps, showers).
        """
        # In float64, since each sum is a difference of two that run through all pools.
        entries = images.T.double().index_select(1, self._members)
        running = nn.functional.pad(entries.cumsum(dim=1), (1, 0))
        in_pool = running[:, 1:] - running.index_select(1, self._pool_start)
        sums = nn.functional.pad(in_pool.to(images.dtype), (1, 0)).T.contiguous()
        return (
            nn.functional.embedding(self._seen_entry, torch.cat([sums.log1p(), planned])),
            nn.functional.embedding(self._overview_entry, sums),
        )


def _pools(rings: Rings) -> dict[str, NDArray]:
    """For each kind of pool, the one that each voxel belongs to. No two kinds share a number."""
    block = rings.layer // _BLOCK_LAYERS
    labels = {
        "voxel": [np.arange(len(rings))],
        "column": [block, rings.ring, rings.sector],
        "wedge": [block, rings.ring, (rings.turn * _WEDGES).astype(np.int64)],
        "ring": [rings.whole_ring],
        "layer": [rings.layer],
        "depth": [rings.layer * _OVERVIEW_BANDS // (rings.layer.max() + 1)],
        "radius": [rings.ring.clip(max=_OVERVIEW_BANDS - 1)],
    }
    pool_of = {}
    first = 0
    for kind, parts in labels.items():
        label = np.ravel_multi_index(parts, [part.max() + 1 for part in parts])
        pool_of[kind] = first + _numbered(label)
        first = pool_of[kind].max() + 1
    return pool_of


def _numbered(labels: NDArray) -> NDArray:
    """The labels as 0, 1, 2 and so on, in the same order."""
    return np.unique(labels, return_inverse=True)[1]
