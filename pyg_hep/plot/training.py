"""Figures of a training run, and of a search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from pyg_hep.plot.style import class_color, literal

__all__ = ["plot_curves", "plot_trials"]

_NO_SCORES = "minutes", "steps", "events", "training_loss"


def plot_curves(events: NDArray, loss: NDArray, rows: Sequence[Mapping[str, Any]]) -> Figure:
    """The training loss, and each validation's scores, against the events seen."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(events, loss, color="black")
    left.set(xlabel="Events seen", ylabel="Training loss")
    names = [name for name in (rows[0] if rows else ()) if name not in _NO_SCORES]
    # A distance would dwarf the shares and losses on this axis.
    names = [name for name in names if not name.startswith("vertex_median")]
    for number, name in enumerate(names, start=1):
        seen, scores = np.array([[row["events"], row[name]] for row in rows], float).T
        right.plot(
            seen, scores, "o-", ms=3, color=class_color(number), label=name.replace("_", " ")
        )
    right.set(xlabel="Events seen", ylabel="On held-out events")
    right.xaxis.set_major_formatter(EngFormatter())
    if names:
        right.legend(frameon=False)
    return figure


def plot_trials(rows: Sequence[Mapping[str, Any]], best: int) -> Figure:
    """Each trial's score against its number, and against each setting that was varied."""
    names = [name for name in rows[0] if name != "score"]
    figure = Figure(figsize=(3 * len(names) + 0.6, 3.4), layout="constrained")
    axes = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    scores = np.array([row["score"] for row in rows], float)
    colors = [class_color(2 if row["trial"] == best else 1) for row in rows]
    for ax, name in zip(axes, names, strict=True):
        values = [row[name] for row in rows]
        numeric = all(isinstance(value, int | float) for value in values)
        ax.scatter(values if numeric else [*map(literal, values)], scores, c=colors)
        ax.set_xlabel(literal(name.rpartition(".")[2].replace("_", " ")))
        if name.endswith("rate"):
            ax.set_xscale("log")
    axes[0].set_ylabel("Score on held-out events")
    return figure
