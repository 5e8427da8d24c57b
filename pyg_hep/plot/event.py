"""The event display: HPST's Figure 1b, with prongs beside it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from pyg_hep.plot.style import class_color, literal, prong_color
from pyg_hep.schema import NONE

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

__all__ = ["plot_event"]

_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_UNLABELLED, _NO_PRONG = "black", "#c8c8c8"


def plot_event(event: "HeteroData", classes: Sequence[str], title: str = "") -> Figure:
    """Draw every view of one event: classes on the left, prongs on the right.

    Truth (`y`, `prong`) is drawn above the predictions of `Segmenter.annotate`, wherever the
    event has them. With neither, hits are coloured by value.
    """
    stores = event.node_stores
    joined = {
        name: np.concatenate([store[name].detach().cpu().numpy() for store in stores])
        for name in ("pos", "x", "y", "prong", "class_probability", "predicted_prong")
        if all(name in store for store in stores)
    }
    view = np.repeat(np.arange(len(stores)), [len(store.pos) for store in stores])
    display = _Display(joined["pos"], view, event.node_types)
    halves = [half for half in (_class_rows(joined), _prong_rows(joined)) if half]
    height = 2.7 * max(map(len, halves), default=1.3) + 1.3
    width = 3.3 * len(stores) * max(len(halves), 1.3)
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(literal(title), fontsize=14)
    if not halves:
        display.draw_values(figure, joined["x"][:, 0])
        return figure
    panels = figure.subfigures(1, len(halves), squeeze=False, wspace=0.04)[0]
    if rows := _class_rows(joined):
        colors = {name: [_class_color(c) for c in labels] for name, labels in rows.items()}
        display.draw_rows(panels[0], colors)
        entries = {literal(name): class_color(c) for c, name in enumerate(classes)}
        if any((labels == NONE).any() for labels in rows.values()):
            entries["unlabelled"] = _UNLABELLED
        _legend(panels[0], entries)
    if rows := _prong_rows(joined):
        colors = {name: [_prong_color(p) for p in prongs] for name, prongs in rows.items()}
        display.draw_rows(panels[-1], colors)
        _legend(panels[-1], {"no prong": _NO_PRONG}, "One colour a prong")
    return figure


class _Display:
    """Draws the same hits, within the same limits, in as many colourings as needed."""

    def __init__(self, pos: NDArray, view: NDArray, names: Sequence[str]) -> None:
        self.pos, self.view, self.names = pos, view, names

    def draw_rows(self, panel: SubFigure, rows: dict[str, list[str]]) -> None:
        grid = panel.subplots(len(rows), len(self.names), squeeze=False, sharex=True)
        for axes, (heading, colors) in zip(grid, rows.items(), strict=True):
            for number, ax in enumerate(axes):
                chosen = np.array(colors, dtype=str)[self.view == number].tolist()
                self._draw(ax, number, heading, facecolors=chosen, edgecolors="face")
        self._label(grid)

    def draw_values(self, figure: Figure, value: NDArray) -> None:
        grid = figure.subplots(1, len(self.names), squeeze=False)
        norm = Normalize(value.min(initial=0), value.max(initial=1))
        for number, ax in enumerate(grid[0]):
            cells = self._draw(ax, number, "Hits", array=value[self.view == number], norm=norm)
        figure.colorbar(cells, ax=grid[0], label="Hit value")
        self._label(grid)

    def _draw(self, ax: Axes, number: int, heading: str, **style: Any) -> PolyCollection:
        pos = self.pos[self.view == number]
        # In a wide view a pixel is too small to see without a thick outline.
        outline = 0.4 if np.diff(_limits(self.pos[:, 0])) < 500 else 1.5
        cells = PolyCollection(list(pos[:, None] + _SQUARE), linewidths=outline, **style)
        ax.add_collection(cells)
        ax.set(xlim=_limits(self.pos[:, 0]), ylim=_limits(pos[:, 1]))
        ax.set_title(f"{heading}, {literal(self.names[number].upper())}", fontsize=11)
        for axis in ax.xaxis, ax.yaxis:
            axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if not len(pos):
            ax.text(0.5, 0.5, "no hits", ha="center", color="grey", transform=ax.transAxes)
        return cells

    def _label(self, grid: Any) -> None:
        for ax in grid[-1]:
            ax.set_xlabel("Plane" if len(self.names) <= 2 else "Time")
        for ax in grid[:, 0]:
            ax.set_ylabel("Cell" if len(self.names) <= 2 else "Wire")


def _limits(values: NDArray) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    margin = max(2.0, (20 - high + low) / 2)
    return low - margin, high + margin


def _class_rows(hits: dict[str, NDArray]) -> dict[str, NDArray]:
    rows = {"True class": hits["y"]} if "y" in hits else {}
    if "class_probability" in hits:
        rows["Predicted class"] = hits["class_probability"].argmax(axis=1)
    return rows


def _prong_rows(hits: dict[str, NDArray]) -> dict[str, NDArray]:
    """Prongs numbered by size. A predicted prong takes the number of the true one it matches."""
    names = {"True prongs": "prong", "Predicted prongs": "predicted_prong"}
    rows = {heading: _largest_first(hits[name]) for heading, name in names.items() if name in hits}
    if len(rows) == 2:
        true, predicted = rows.values()
        # The extra last row and column collect the hits with no prong.
        shared = np.zeros((true.max(initial=NONE) + 2, predicted.max(initial=NONE) + 2))
        np.add.at(shared, (true, predicted), 1)
        number = np.r_[np.arange(shared.shape[1] - 1) + len(shared) - 1, NONE]
        for row, column in zip(*linear_sum_assignment(-shared[:-1, :-1]), strict=True):
            number[column] = row if shared[row, column] else number[column]
        rows["Predicted prongs"] = number[predicted]
    return rows


def _largest_first(prong: NDArray) -> NDArray:
    member, numbered = prong != NONE, np.full(len(prong), NONE)
    _, inverse, sizes = np.unique(prong[member], return_inverse=True, return_counts=True)
    numbered[member] = np.argsort(np.argsort(-sizes, kind="stable"))[inverse]
    return numbered


def _class_color(label: int) -> str:
    return _UNLABELLED if label == NONE else class_color(label)


def _prong_color(prong: int) -> str:
    return _NO_PRONG if prong == NONE else prong_color(prong)


def _legend(panel: SubFigure, colors: dict[str, str], note: str = "") -> None:
    handles = [Patch(color=color, label=name) for name, color in colors.items()]
    if note:
        handles.insert(0, Patch(color="none", label=note))
    panel.legend(
        handles=handles,
        loc="outside lower center",
        ncols=len(handles),
        frameon=False,
        handlelength=0.8,
        handletextpad=0.4,
        columnspacing=1.0,
    )
