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
from pyg_hep.schema import EVENT_CLASSES, NONE

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

__all__ = ["plot_event"]

_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_UNLABELLED = "black"
_NO_PRONG = "#c8c8c8"
_MARKS: dict[str, Any] = {"True": {"marker": "o"}, "Predicted": {"marker": "+"}}


def plot_event(
    event: HeteroData, classes: Sequence[str], title: str = "", zoom: bool = True
) -> Figure:
    """Draw every view of one event: classes on the left, prongs on the right.

    Truth (`y`, `prong`) is drawn above the predictions of `Segmenter.annotate`, wherever the
    event has them. With neither, hits are coloured by value. A circle marks the true vertex, and a
    cross the predicted one. With `zoom`, only the region of the interaction is shown.
    """
    stores = event.node_stores
    joined = {
        name: np.concatenate([store[name].detach().cpu().numpy() for store in stores])
        for name in ("pos", "x", "y", "prong", "class_probability", "predicted_prong")
        if all(name in store for store in stores)
    }
    view = np.repeat(np.arange(len(stores)), [len(store.pos) for store in stores])
    vertices = {
        heading: event[name][0].detach().cpu().numpy()
        for heading, name in (("True", "vertex"), ("Predicted", "predicted_vertex"))
        if name in event
    }
    shown = _interaction(joined, view) if zoom else np.ones(len(view), bool)
    display = _Display(joined["pos"], view, event.node_types, shown, vertices)
    halves = [half for half in (_class_rows(joined), _prong_rows(joined)) if half]
    height = 2.7 * max(map(len, halves), default=1.3) + 1.3
    width = 3.3 * len(stores) * max(len(halves), 1.3)
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle("\n".join([literal(title), *_summaries(event), *display.notes()]), fontsize=13)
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
        _legend(panels[-1], {"no prong": _NO_PRONG}, "One colour per prong")
    return figure


class _Display:
    """Draws the same hits, within the same limits, in as many colourings as needed."""

    def __init__(
        self,
        pos: NDArray,
        view: NDArray,
        names: Sequence[str],
        shown: NDArray,
        vertices: dict[str, NDArray],
    ) -> None:
        self.pos = pos
        self.view = view
        self.names = names
        self.vertices = vertices
        marks = np.array(list(vertices.values())).reshape(-1, len(names), 2)
        self.along = _limits(np.r_[pos[shown, 0], marks[..., 0].ravel()])
        self.across = [
            _limits(np.r_[pos[shown & (view == number), 1], marks[:, number, 1]])
            for number in range(len(names))
        ]

    def notes(self) -> list[str]:
        """Says how many hits the zoom leaves out."""
        low, high = np.array(self.across)[self.view].T
        along, across = self.pos.T
        inside = (
            (along > self.along[0]) & (along < self.along[1]) & (across > low) & (across < high)
        )
        outside = int((~inside).sum())
        return [f"Zoomed to the interaction; {outside:,} hits lie outside"] if outside else []

    def draw_rows(self, panel: SubFigure, rows: dict[str, list[str]]) -> None:
        grid = panel.subplots(len(rows), len(self.names), squeeze=False, sharex=True)
        for axes, (heading, colors) in zip(grid, rows.items(), strict=True):
            for number, ax in enumerate(axes):
                chosen = np.array(colors, dtype=str)[self.view == number].tolist()
                self._draw(ax, number, heading, facecolors=chosen, edgecolors="face")
        self._label(grid)

    def draw_values(self, figure: Figure, value: NDArray) -> None:
        grid = figure.subplots(1, len(self.names), squeeze=False)
        norm = Normalize(value.min(initial=0), value.max(initial=0) or 1)
        for number, ax in enumerate(grid[0]):
            cells = self._draw(ax, number, "Hits", array=value[self.view == number], norm=norm)
        figure.colorbar(cells, ax=grid[0], label="Hit value")
        self._label(grid)

    def _draw(self, ax: Axes, number: int, heading: str, **style: Any) -> PolyCollection:
        pos = self.pos[self.view == number]
        # In a wide view a pixel is too small to see without a thick outline.
        outline = 0.4 if np.diff(self.along) < 150 else 1.5
        cells = PolyCollection(list(pos[:, None] + _SQUARE), linewidths=outline, **style)
        ax.add_collection(cells)
        for name, vertex in self.vertices.items():
            if heading.startswith((name, "Hits")):
                ax.plot(*vertex[number], **_MARKS[name], color="black", fillstyle="none", ms=11)
        ax.set(xlim=self.along, ylim=self.across[number])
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
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    margin = max(2.0, (20 - high + low) / 2, (high - low) / 20)
    return low - margin, high + margin


def _interaction(hits: dict[str, NDArray], view: NDArray) -> NDArray:
    """The hits of true or predicted prongs. A view that has none shows all of its hits."""
    in_prong = np.zeros(len(view), bool)
    for name in hits.keys() & {"prong", "predicted_prong"}:
        in_prong |= hits[name] != NONE
    return in_prong | ~np.isin(view, view[in_prong])


def _summaries(event: HeteroData) -> list[str]:
    """One line on the true and the predicted interaction, if the event has either."""
    parts = []
    if "event_class" in event:
        number = int(event.event_class)
        name = None if number == NONE else EVENT_CLASSES[number]
        parts += _summary("True (\N{WHITE CIRCLE})", name, float(event.energy))
    if "event_class_probability" in event:
        probability, best = event.event_class_probability[0].max(dim=0)
        name = None if probability.isnan() else f"{EVENT_CLASSES[best]} ({float(probability):.0%})"
        parts += _summary("Predicted (+)", name, float(event.predicted_energy))
    return ["      ".join(parts)] if parts else []


def _summary(heading: str, name: str | None, energy: float) -> list[str]:
    """What is known of the class and the energy, if anything is."""
    known = [] if name is None else [name]
    if np.isfinite(energy):
        known.append(f"{energy:.2f} GeV")
    return [f"{heading}: {', '.join(known)}"] if known else []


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
    member = prong != NONE
    numbered = np.full(len(prong), NONE)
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
