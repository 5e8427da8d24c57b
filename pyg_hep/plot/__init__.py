"""Figures. They are plain matplotlib `Figure`s, which need no screen and no pyplot."""

from pyg_hep.plot.event import plot_event
from pyg_hep.plot.scores import plot_calibration, plot_confusion, plot_efficiency_purity
from pyg_hep.plot.showers import plot_distributions, plot_layer_maps, plot_response, plot_showers
from pyg_hep.plot.style import figure_format, save_figure

__all__ = [
    "figure_format",
    "plot_calibration",
    "plot_confusion",
    "plot_distributions",
    "plot_efficiency_purity",
    "plot_event",
    "plot_layer_maps",
    "plot_response",
    "plot_showers",
    "save_figure",
]
