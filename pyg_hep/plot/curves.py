"""Scores against a prong's size, or against the neutrino's energy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

__all__ = ["plot_score_curves"]

_COLUMNS = 3
_TITLES = {
    "matched_purity": "Purity of the matched prong",
    "direction_error_degrees": "Median error of direction (degrees)",
    "length_error": "Median relative error of length",
    "charge_error": "Median relative error of charge",
    "cc_energy_error_68": "Relative error of energy (CC, 68%)",
}


def plot_score_curves(curves: Mapping[str, Sequence[Any]], quantity: str) -> Figure:
    """A panel for each score of `by_prong_size` or `by_energy`, which `evaluate` returns."""
    edges = np.array(curves["edges"], float)
    if edges[0] == 0:  # the axis is logarithmic
        edges[0] = edges[1] / 2
    centres = np.sqrt(edges[:-1] * edges[1:])
    scores = {name: own for name, own in curves.items() if name not in ("edges", "prongs")}
    rows = -(-len(scores) // _COLUMNS)
    columns = min(len(scores), _COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 3.3 * rows), layout="constrained")
    for number, (name, values) in enumerate(scores.items(), start=1):
        ax = figure.add_subplot(rows, columns, number)
        heights = np.array(values, float)
        widths = np.array([centres - edges[:-1], edges[1:] - centres])
        if (defined := np.isfinite(heights)).any():
            ax.errorbar(centres[defined], heights[defined], xerr=widths[:, defined], fmt="o", ms=4)
            ax.set_xscale("log", base=2)
            ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        ax.set(xlabel=quantity, ylim=(0, 1.08 * (heights[defined].max(initial=0) or 1)))
        ax.set_title(_TITLES.get(name, name.replace("_", " ").capitalize()), fontsize=11)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return figure
