"""Figures of a segmentation's scores."""

import numpy as np
from matplotlib.figure import Figure

from pyg_hep.metrics import SegmentationScores
from pyg_hep.plot.style import class_color, literal
from pyg_hep.schema import NOISE_CLASS

__all__ = ["plot_calibration", "plot_confusion", "plot_efficiency_purity"]

_LEAST_HITS = 20


def plot_confusion(scores: SegmentationScores) -> Figure:
    """The share of each true class's hits that went to each predicted class."""
    counts = scores.classes.confusion
    names = [literal(name) for name in scores.class_names]
    totals = counts.sum(axis=1, keepdims=True)
    percent = np.where(totals > 0, 100 * counts / np.maximum(totals, 1), np.nan)
    figure = Figure(figsize=(7, 5.6), layout="constrained")
    ax = figure.subplots()
    image = ax.imshow(percent, cmap="Blues", vmin=0, vmax=100)
    for (row, column), share in np.ndenumerate(percent):
        text = "n/a" if np.isnan(share) else f"{share:.1f}"
        ax.text(column, row, text, ha="center", va="center", color="white" if share > 55 else "k")
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right")
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="Predicted class", ylabel="True class", title=f"{counts.sum():,} hits by class")
    figure.colorbar(image, label="% of the true class", shrink=0.9)
    return figure


def plot_calibration(scores: SegmentationScores) -> Figure:
    """How often hits are of a class, against the probability that they were given."""
    figure = Figure(figsize=(6.4, 5.8), layout="constrained")
    ax = figure.subplots()
    errors = scores.classes.calibration_errors()
    ax.plot([0, 1], [0, 1], color="black", linestyle="--", linewidth=0.8)
    lines = []
    names = [*map(literal, scores.class_names), "the most probable"]
    for number, (hits, expected, found) in enumerate(scores.classes.calibration):
        shown = hits >= _LEAST_HITS
        is_best = number == len(names) - 1
        color = "black" if is_best else class_color(number)
        points = (n[shown] / hits[shown] for n in (expected, found))
        lines += ax.plot(*points, marker="o", markersize=4, color=color, linewidth=1 + is_best)
    labels = [f"{name}: {error:.3f}" for name, error in zip(names, errors, strict=True)]
    ax.legend(lines, labels, title="Calibration error", frameon=False, loc="upper left")
    ax.set(xlabel="Predicted probability", ylabel="Share of those hits that are of the class")
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", title=f"Bins of at least {_LEAST_HITS} hits")
    return figure


def plot_efficiency_purity(scores: SegmentationScores) -> Figure:
    """HPST's Figure 3: how efficiency (top) and purity (bottom) spread over the true prongs."""
    histograms = scores.prongs.histograms
    means = scores.prongs.means()
    shown = [
        number
        for number, name in enumerate(scores.class_names)
        if name != NOISE_CLASS or histograms[0, number].any()
    ]
    figure = Figure(figsize=(2.5 * len(shown) + 0.6, 5.4), layout="constrained")
    grid = figure.subplots(2, len(shown), sharey=True, squeeze=False)
    edges = np.linspace(0, 1, histograms.shape[2] + 1)
    for kind, quantity in enumerate(("The paper's efficiency", "The paper's purity")):
        for ax, number in zip(grid[kind], shown, strict=True):
            counts = histograms[kind, number]
            ax.stairs(100 * counts / max(counts.sum(), 1), edges, fill=True, fc=class_color(number))
            note = f"mean {means[kind, number]:.2f}\n{counts.sum():,} prongs"
            note = note if counts.any() else "no prongs"
            ax.text(0.5, 0.96, note, ha="center", va="top", transform=ax.transAxes)
            ax.set(xlabel=quantity, xlim=(0, 1), ylim=(0, 100), xticks=[0, 0.5, 1])
            ax.spines[["top", "right"]].set_visible(False)
            if kind == 0:
                ax.set_title(literal(scores.class_names[number]), fontsize=13)
        grid[kind, 0].set_ylabel("% of prongs")
    return figure
