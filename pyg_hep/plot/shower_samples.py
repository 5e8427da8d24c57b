"""Samples of showers, compared as in the calorimeter paper's Figures 1 and 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pyg_hep.geometry import Calorimeter, Grid
from pyg_hep.metrics import Distributions, ShowerSample
from pyg_hep.plot.shower_display import axis_edges
from pyg_hep.plot.style import class_color, literal

__all__ = ["plot_distributions", "plot_layer_maps", "plot_response"]

_REFERENCE = "Geant4"
_BINS = 24


def plot_layer_maps(truth: ShowerSample, generated: Mapping[str, ShowerSample]) -> Figure:
    """Figure 1: the mean energy of each voxel in an early, a middle and a late layer."""
    samples = [(_REFERENCE, truth), *generated.items()]
    grid = truth.voxels.grid
    layers = sorted({grid.shape[2] * share // 11 for share in (1, 4, 9)})
    figure = Figure(
        figsize=(2.7 * len(samples) + 1.5, 2.6 * len(layers) + 0.6), layout="compressed"
    )
    axes = figure.subplots(len(layers), len(samples), sharex=True, sharey=True, squeeze=False)
    top = 1000 * max(truth.voxels.mean_image.max(), grid.threshold)
    norm = LogNorm(top / 1e5, top)
    for (row, column), ax in np.ndenumerate(axes):
        name, sample = samples[column]
        image = np.ma.masked_equal(1000 * sample.voxels.mean_image[layers[row]].T, 0)
        mesh = _draw_layer(ax, grid, layers[row], image, norm)
        ax.set(xlabel="x [m]", ylabel=f"Voxel layer {layers[row] + 1}\ny [m]", aspect="equal")
        ax.set_title(literal(name) if row == 0 else "")
        ax.label_outer()
    figure.colorbar(mesh, ax=axes, label="Mean energy a shower [MeV]", extend="min", aspect=35)
    return figure


def plot_distributions(truth: Distributions, generated: Mapping[str, Distributions]) -> Figure:
    """Figure 2: total energy, hits and the profile along z, each over its ratio to Geant4."""
    samples = [truth, *generated.values()]
    figure = Figure(figsize=(14, 5), layout="constrained")
    axes = figure.subplots(2, 3, sharex="col", height_ratios=(3, 1))
    distances = [truth.distances(sample) for sample in generated.values()]

    def draw(column: int, edges: NDArray, values: list[NDArray], key: str, unit: str) -> None:
        emds = ["undefined" if d[key] is None else f"{d[key]:.2g}{unit}" for d in distances]
        labels = [f"{literal(name)}, EMD {emd}" for name, emd in zip(generated, emds, strict=True)]
        _overlay(axes[0, column], axes[1, column], edges, values, labels)

    floor = truth.grid.threshold
    energies = [np.maximum(sample.energy, floor) for sample in samples]
    low = np.quantile(energies[0], 0.002)
    high = max(map(np.max, energies))
    edges = np.geomspace(low / 1.1, max(high, low) * 1.1, _BINS + 1)
    draw(0, edges, [_shares(energy, edges) for energy in energies], "energy_gev", " GeV")
    axes[1, 0].set(xlabel="Total energy [GeV]", xscale="log")

    # One wild generator must not squeeze the others into a few bins.
    most = min(max(sample.hits.max() for sample in samples), truth.hits.max() * 3 // 2)
    step = most // _BINS + 1
    edges = np.arange(0, most + step + 1, step) - 0.5
    draw(1, edges, [_shares(sample.hits, edges) for sample in samples], "hits", "")
    axes[1, 1].set_xlabel("Hits on the {} x {} x {} grid".format(*truth.grid.shape))

    profiles = [1000 * sample.profile for sample in samples]
    in_mm = isinstance(truth.grid, Grid)
    edges = axis_edges(truth.grid, 2) / (1000 if in_mm else 1)
    draw(2, edges, profiles, "z_profile_mm", " mm" if in_mm else " layers")
    axes[1, 2].set_xlabel("z [m]" if in_mm else "Layer")
    labels = "Share of showers", "Share of showers", "Mean energy a layer [MeV]"
    for ax, label in zip(axes[0], labels, strict=True):
        ax.set_ylabel(label)
    return figure


def plot_response(truth: ShowerSample, generated: Mapping[str, ShowerSample]) -> Figure:
    """Response and resolution against momentum, each over its ratio to Geant4."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    edges = truth.momentum_edges()
    axes = figure.subplots(2, 2, sharex=True, height_ratios=(2, 1))
    momentum = (edges[1:] * edges[:-1]) ** 0.5
    tables = [sample.response(edges) for sample in (truth, *generated.values())]
    panels = (
        ("mean", "Response: energy seen / momentum", 0.02),
        ("resolution", "Resolution: spread / mean", 0.1),
    )
    for (top, ratio), (key, label, band) in zip(axes.T, panels, strict=True):
        columns = [
            np.array([[row[key], row[f"{key}_error"]] for row in t], float).T for t in tables
        ]
        (reference, _) = columns[0]
        bars = []
        for number, (values, errors) in enumerate(columns):
            style: dict[str, Any] = {
                "color": class_color(number) if number else "black",
                "marker": "o",
                "markersize": 4,
            }
            bars.append(top.errorbar(momentum * 1.03**number, values, errors, **style))
            ratio.errorbar(momentum * 1.03**number, values / reference, errors / reference, **style)
        for level in 1 - band, 1 + band:
            ratio.axhline(level, color="red", linestyle="--", linewidth=0.8)
        top.set_ylabel(label)
        ratio.set(
            xlabel="Momentum [GeV]",
            xscale="log",
            ylabel=f"Over {_REFERENCE}",
            xlim=(edges[0] / 1.2, edges[-1] * 1.2),
        )
    axes[0, 0].legend(bars, [_REFERENCE, *map(literal, generated)], frameon=False)
    return figure


def _draw_layer(ax: Axes, grid: Calorimeter, layer: int, image: NDArray, norm: LogNorm) -> Any:
    if isinstance(grid, Grid):
        return ax.pcolormesh(*(axis_edges(grid, a) / 1000 for a in (0, 1)), image, norm=norm)
    own = grid.layers[grid.depths[layer]]
    pieces = -(-64 // own.sectors)  # of each sector, so that its arcs look round
    turn = np.exp(1j * np.linspace(-np.pi, np.pi, pieces * own.sectors + 1))
    corners = np.outer(turn, own.r_edges) / 1000
    image = image[: own.sectors, : len(own.r_edges) - 1].repeat(pieces, axis=0)
    return ax.pcolormesh(corners.real, corners.imag, image, norm=norm)


def _shares(values: NDArray, edges: NDArray) -> NDArray:
    """A histogram whose end bins also hold what lies beyond them."""
    return np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / len(values)


def _overlay(
    top: Axes, ratio: Axes, edges: NDArray, values: list[NDArray], labels: list[str]
) -> None:
    reference = values[0]
    handles: list[Any] = [top.stairs(reference, edges, fill=True, fc="0.88", ec="black", lw=1)]
    for number, counts in enumerate(values[1:], start=1):
        style: dict[str, Any] = {"color": class_color(number), "lw": 1.8, "baseline": None}
        handles.append(top.stairs(counts, edges, **style))
        ratio.stairs(counts / np.where(reference > 0, reference, np.nan), edges, **style)
    top.set_ylim(0, max(1e-9, *map(np.max, values)) * (1.15 + 0.1 * len(values)))
    top.legend(handles, [_REFERENCE, *labels], frameon=False, loc="upper left")
    for level in 0.9, 1.1:
        ratio.axhline(level, color="red", linestyle="--", linewidth=0.8)
    ratio.axhline(1, color="black", linewidth=0.8)
    ratio.set(ylim=(0.5, 1.5), xlim=(edges[0], edges[-1]), ylabel=f"Over {_REFERENCE}")
