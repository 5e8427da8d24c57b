"""A calorimeter of rings and sectors about the particle's line, as in the CaloChallenge."""

from functools import lru_cache
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from pyg_hep.errors import InputError
from pyg_hep.geometry.binning import Binning
from pyg_hep.geometry.grid import Grid, Side
from pyg_hep.settings import Settings

__all__ = ["Cylinder", "Layer"]


class Layer(Settings):
    """The edges of its rings in mm, and its sectors from -pi to pi. One edge means no cell."""

    r_edges: tuple[NonNegativeFloat, ...] = Field(min_length=1, max_length=1025)
    sectors: Side = 1

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if any(inner >= outer for inner, outer in pairwise(self.r_edges)):
            raise ValueError("the edges must rise")
        return self


class _Tables(NamedTuple):
    """A row for each layer that has cells."""

    number: NDArray
    rings: NDArray
    sectors: NDArray
    first_voxel: NDArray


class Cylinder(Binning):
    """A cell's indices are its ring, its sector, and its place among the layers that have cells.

    The binning has no depths, so a position's z is the layer's number.
    """

    kind: ClassVar[str] = "a cylinder"

    layers: tuple[Layer, ...] = Field(min_length=1, max_length=1024)
    threshold: PositiveFloat = 1e-6

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        if all(len(layer.r_edges) == 1 for layer in self.layers):
            raise ValueError("no layer has a cell")
        return self

    def __str__(self) -> str:
        rings, sectors, layers = self.shape
        reach = max(layer.r_edges[-1] for layer in self.layers)
        return (
            f"{self.voxel_count:,} voxels in {layers} layers of up to {sectors} sectors and "
            f"{rings} rings, out to {reach:g} mm, over {1000 * self.threshold:g} MeV"
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The most rings and sectors in a layer, and the layers that have cells."""
        tables = _tables(self)
        return int(tables.rings.max()), int(tables.sectors.max()), len(tables.number)

    @property
    def layer_shapes(self) -> NDArray:
        """The rings and the sectors of each layer that has cells, (layers, 2)."""
        tables = _tables(self)
        return np.column_stack([tables.rings, tables.sectors])

    @property
    def voxel_count(self) -> int:
        """The cells that exist. Layers may differ, so it can be less than `size`."""
        return int(_tables(self).first_voxel[-1])

    @property
    def depths(self) -> NDArray:
        """The number of each layer that has cells."""
        return _tables(self).number

    @property
    def lattice(self) -> Grid:
        """The indices as a box, for a generator to work in. A particle runs along ring 0."""
        return Grid(shape=self.shape, origin=(0, 0, 1), pitch=(1, 1, 1), threshold=self.threshold)

    def voxels(self) -> Self:
        """Its cells are voxels already."""
        return self

    def voxel_numbers(self, cell: NDArray) -> NDArray:
        """Each cell's column in a file: by layer, then sector, then ring."""
        tables = _tables(self)
        ring, sector, layer = cell.T
        return tables.first_voxel[layer] + sector * tables.rings[layer] + ring

    def voxel_centres(self) -> NDArray:
        """The position of each of a file's columns, (voxels, 3)."""
        return _voxel_centres(self)

    def centres(self, cell: NDArray) -> NDArray:
        """The positions of cell indices (N, 3)."""
        return self.voxel_centres()[self.voxel_numbers(cell)]

    def nearest(self, pos: NDArray) -> tuple[NDArray, NDArray]:
        """The cell indices of positions (N, 3), and which positions lie in a cell at all."""
        tables = _tables(self)
        x, y, z = pos.astype(np.float64).T
        layer = np.searchsorted(tables.number, z).clip(max=len(tables.number) - 1)

        # Each layer's edges are moved past the last one's, so that one search serves them all.
        step = max(each.r_edges[-1] for each in self.layers) + 1
        edges = [np.add(self.layers[n].r_edges, step * k) for k, n in enumerate(tables.number)]
        first_edge = np.r_[0, (tables.rings + 1).cumsum()]
        radius = np.hypot(x, y).clip(max=step - 0.5)
        edge_above = np.searchsorted(np.concatenate(edges), radius + step * layer, "right")
        ring = edge_above - first_edge[layer] - 1

        share_of_turn = np.arctan2(y, x) / (2 * np.pi) + 0.5
        sectors = tables.sectors[layer]
        sector = (share_of_turn * sectors).astype(np.int64) % sectors
        inside = (tables.number[layer] == z) & (ring >= 0) & (ring < tables.rings[layer])
        return np.column_stack([ring, sector, layer]), inside

    def locate(self, pos: NDArray) -> NDArray:
        """The cell indices of positions (N, 3). Refuses one that is in no cell."""
        cell, inside = self.nearest(pos)
        if not inside.all():
            place = ", ".join(f"{at:g}" for at in pos[inside.argmin()])
            raise InputError(f"the cell at ({place}) is off the grid of {self}")
        return cell


@lru_cache(maxsize=8)
def _tables(cylinder: Cylinder) -> _Tables:
    rings = np.array([len(layer.r_edges) - 1 for layer in cylinder.layers])
    sectors = np.array([layer.sectors for layer in cylinder.layers])
    used = np.flatnonzero(rings)
    first_voxel = np.r_[0, (rings * sectors)[used].cumsum()]
    return _Tables(used, rings[used], sectors[used], first_voxel)


@lru_cache(maxsize=8)
def _voxel_centres(cylinder: Cylinder) -> NDArray:
    parts = []
    for number, layer in enumerate(cylinder.layers):
        edges = np.array(layer.r_edges)
        alpha = 2 * np.pi * ((np.arange(layer.sectors) + 0.5) / layer.sectors - 0.5)
        plane = np.outer(np.exp(1j * alpha), (edges[1:] + edges[:-1]) / 2).ravel()
        parts.append(np.column_stack([plane.real, plane.imag, np.full(len(plane), number)]))
    return np.concatenate(parts).astype(np.float32)
