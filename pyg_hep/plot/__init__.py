"""Figures. They are plain matplotlib `Figure`s, which need no screen and no pyplot."""

from pyg_hep.plot.curves import plot_score_curves
from pyg_hep.plot.event import plot_event
from pyg_hep.plot.scores import plot_calibration, plot_confusion, plot_efficiency_purity
from pyg_hep.plot.shower_display import plot_showers
from pyg_hep.plot.shower_samples import plot_distributions, plot_layer_maps, plot_response
from pyg_hep.plot.style import figure_format, save_figure
from pyg_hep.plot.training import plot_curves, plot_trials

__all__ = [
    "figure_format",
    "plot_calibration",
    "plot_confusion",
    "plot_curves",
    "plot_distributions",
    "plot_efficiency_purity",
    "plot_event",
    "plot_layer_maps",
    "plot_response",
    "plot_score_curves",
    "plot_showers",
    "plot_trials",
    "save_figure",
]
