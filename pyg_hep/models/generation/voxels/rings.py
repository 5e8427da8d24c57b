"""The voxels of any calorimeter, sorted into rings about the particle's line.

A cylinder has its own rings. Boxes form square ones about the middle of each layer.
"""

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Calorimeter, Cylinder

__all__ = ["NO_VOXEL", "Rings"]

NO_VOXEL = -1


class Rings:
    """Each array has one row per voxel, in the order of `Binning.cell_numbers`.

    Attributes:
        cell: The voxel's three indices in the calorimeter.
        layer: The last of those.
        ring: Its ring in that layer, counted from the inside.
        sector: Its place in that ring, counted by angle.
        turn: The angle of its centre, as a share of a turn from the negative x axis.
        whole_ring: Its ring, counted through all layers.
        direction: The unit vector towards it from the middle, or 0 if it fills its ring.
        spoke: A number that it shares with the voxels of its layer that lie in that direction.
    """

    def __init__(self, calorimeter: Calorimeter) -> None:
        _, x, y, layer = calorimeter.cell_indices(np.arange(calorimeter.size))
        sides = calorimeter.layer_shapes[layer]
        exists = (x < sides[:, 0]) & (y < sides[:, 1])
        self.cell = np.column_stack([x, y, layer])[exists]
        self.layer = layer[exists]

        if isinstance(calorimeter, Cylinder):
            self.ring = x[exists]
            self.turn = (y[exists] + 0.5) / sides[exists, 1]
            edges = [np.array(calorimeter.layers[number].r_edges) for number in calorimeter.depths]
        else:
            offset = self.cell[:, :2] - sides // 2
            self.ring = np.abs(offset).max(axis=1)
            self.turn = (np.arctan2(offset[:, 1], offset[:, 0]) / (2 * np.pi) + 0.5) % 1
            edges = [np.arange(self.ring.max() + 2.0)] * calorimeter.shape[2]
        self._edges = edges
        self._first_ring = np.cumsum([0] + [len(each) - 1 for each in edges])
        self.whole_ring = self._first_ring[self.layer] + self.ring

        self._by_angle = np.lexsort([self.turn, self.whole_ring])
        self._sectors = np.bincount(self.whole_ring)
        self._first_voxel = self._sectors.cumsum() - self._sectors
        self.sector = self._by_angle.argsort() - self._first_voxel[self.whole_ring]

        angle = 2 * np.pi * (self.turn - 0.5)
        has_direction = self._sectors[self.whole_ring, None] > 1
        self.direction = np.column_stack([np.cos(angle), np.sin(angle)]) * has_direction
        spokes = np.column_stack([self.layer, self.direction.round(6)])
        self.spoke = np.unique(spokes, axis=0, return_inverse=True)[1]

    def __len__(self) -> int:
        return len(self.cell)

    def neighbor(self, layers: int, rings: int, sectors: int) -> NDArray:
        """The voxel that is so many layers deeper, rings further out and sectors further round.

        Layers may differ, so the way there keeps the radius and the angle. Sectors are periodic.
        """
        whole_ring = self._ring_beside(layers, rings)[self.whole_ring]
        exists = whole_ring != NO_VOXEL
        whole_ring = whole_ring[exists]
        sector = self._sector_at(whole_ring, self.turn[exists]) + sectors
        place = self._first_voxel[whole_ring] + sector % self._sectors[whole_ring]
        voxel = np.full(len(self), NO_VOXEL)
        voxel[exists] = self._by_angle[place]
        return voxel

    def _ring_beside(self, layers: int, rings: int) -> NDArray:
        """For each ring of each layer, the one that far away."""
        found = []
        for layer, edges in enumerate(self._edges):
            radius = (edges[1:] + edges[:-1]) / 2
            other = layer + layers
            if not 0 <= other < len(self._edges):
                found.append(np.full(len(radius), NO_VOXEL))
                continue
            count = len(self._edges[other]) - 1
            nearest = (np.searchsorted(self._edges[other], radius) - 1).clip(0, count - 1)
            ring = nearest + rings
            exists = (ring >= 0) & (ring < count)
            found.append(np.where(exists, self._first_ring[other] + ring, NO_VOXEL))
        return np.concatenate(found)

    def _sector_at(self, whole_ring: NDArray, turn: NDArray) -> NDArray:
        """The sector of each ring whose centre is nearest to an angle."""
        ring_and_turn = (self.whole_ring + self.turn)[self._by_angle]
        first = self._first_voxel[whole_ring]
        after = np.searchsorted(ring_and_turn, whole_ring + turn) - first
        either = np.stack([after - 1, after]) % self._sectors[whole_ring]
        apart = (ring_and_turn[first + either] - turn + 0.5) % 1 - 0.5
        # Rounding must not decide a tie, since a saved model depends on these tables.
        is_after = np.abs(apart[1]) < np.abs(apart[0]) + 1e-9
        return np.where(is_after, either[1], either[0])
