"""One shower, seen along each axis."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pyg_hep.geometry import Calorimeter, Cylinder, FreeCells, Grid
from pyg_hep.plot.style import literal

__all__ = ["axis_edges", "plot_showers"]

_FREE_BINS = 60


def plot_showers(showers: Mapping[str, tuple[Calorimeter | FreeCells, NDArray, NDArray]]) -> Figure:
    """A row for each title's geometry, cells and energies, summed along each axis in turn.

    Cells are indices, or positions where there is no grid.
    """
    grids, _, energies = zip(*showers.values(), strict=True)
    pos = [at if isinstance(g, FreeCells) else g.centres(at) for g, at, _ in showers.values()]
    if isinstance(grids[0], FreeCells):
        pos = [_without_strays(at) for at in pos]
    hit = np.concatenate(pos) if any(map(len, pos)) else np.zeros((1, 3))
    floor = 1000 * getattr(grids[0], "threshold", np.concatenate([*energies, [1e-3]]).min())
    figure = Figure(figsize=(13, 3.7 * len(showers)), layout="constrained")
    rows = figure.subfigures(len(showers), 1, squeeze=False)[:, 0]
    norm = LogNorm(max(floor, 1e-3), top := 10 * max(floor, 1e-3))
    labels = [f"{axis} [mm]" for axis in "xyz"]
    labels[2] = "Layer" if isinstance(grids[0], Cylinder) else labels[2]
    for row, at, (title, (grid, _, energy)) in zip(rows, pos, showers.items(), strict=True):
        axes = row.subplots(1, 3, width_ratios=(1.3, 1.3, 1))
        edges = _all_edges(grid, hit)
        for ax, (a, b) in zip(axes, ((2, 0), (2, 1), (0, 1)), strict=True):
            image = np.histogram2d(at[:, a], at[:, b], (edges[a], edges[b]), weights=1000 * energy)[
                0
            ]
            norm.vmax = top = max(top, image.max())
            mesh = ax.pcolormesh(edges[a], edges[b], np.ma.masked_equal(image.T, 0), norm=norm)
            limits = [_limits(grids, hit, edges, axis) for axis in (a, b)]
            ax.set(xlabel=labels[a], ylabel=labels[b], xlim=limits[0], ylim=limits[1])
        row.colorbar(mesh, ax=axes, label="Energy [MeV]", pad=0.02)
        row.suptitle(literal(f"{title} ({len(energy)} hits, {1000 * energy.sum():,.1f} MeV)"))
    return figure


def axis_edges(grid: Calorimeter, axis: int) -> NDArray:
    """The edges of a grid's cells in mm. A cylinder has them only for its layers."""
    if isinstance(grid, Cylinder):
        return np.append(grid.depths, grid.depths[-1] + 1) - 0.5
    return grid.origin[axis] + grid.pitch[axis] * (np.arange(grid.shape[axis] + 1) - 0.5)


def _without_strays(pos: NDArray) -> NDArray:
    """A few far cells would shrink the shower to a dot, so they are drawn at the edge."""
    if not len(pos):
        return pos
    low, high = np.quantile(pos, [0.05, 0.95], axis=0)
    return pos.clip(low - (high - low), high + (high - low))


def _all_edges(grid: Calorimeter | FreeCells, hit: NDArray) -> list[NDArray]:
    if isinstance(grid, Grid):
        return [axis_edges(grid, axis) for axis in range(3)]
    edges = list(np.linspace(hit.min(axis=0) - 1, hit.max(axis=0) + 1, _FREE_BINS + 1).T)
    return edges if isinstance(grid, FreeCells) else [*edges[:2], axis_edges(grid, 2)]


def _limits(grids: tuple, hit: NDArray, edges: list[NDArray], axis: int) -> tuple[float, float]:
    """Across a grid, only the part that is hit."""
    if axis == 2 or not isinstance(grids[0], Grid):
        return edges[axis][0], edges[axis][-1]
    margin = 2.5 * max(grid.pitch[axis] for grid in grids)
    return hit[:, axis].min() - margin, hit[:, axis].max() + margin
