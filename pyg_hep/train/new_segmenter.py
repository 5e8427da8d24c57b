"""Builds a segmenter for a data set."""

from torch.nn.parameter import is_lazy

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError, naming
from pyg_hep.models import Segmenter, SegmenterConfig
from pyg_hep.train.copy_weights import copy_segmenter
from pyg_hep.train.scales import has_same_steps, measure_scales

__all__ = ["new_segmenter"]


def new_segmenter(
    design: SegmenterConfig, dataset: EventDataset, source: Segmenter | None = None
) -> Segmenter:
    """A segmenter with the data's scales, and with the weights of `source` if there is one."""
    geometry = dataset.require_map("training a segmenter", truth=True)
    design = _completed(design, dataset, is_new=source is None)
    is_trained = source is not None and source.normalization.are_measured
    if source and is_trained and design.pixel is None and has_same_steps(dataset, source):
        old = source.normalization
        detector = design.detector or source.config.detector
        design = design.model_copy(update={"pixel": old.pixel, "detector": detector})
        scales = measure_scales(dataset, design)
        scales = scales.model_copy(update={"pos_mean": old.pos_mean, "pos_std": old.pos_std})
    else:
        scales = measure_scales(dataset, design)
    settings = dataset.views, dataset.classes, scales, geometry, dataset.options.classes
    with naming(dataset.name):
        model = Segmenter(design, *settings)
        for head in model.extra_heads.values():
            head.truth_in(dataset.batch([0]), model.views)
        if any(map(is_lazy, model.parameters())):  # such layers take their width from an input
            model.reconstruct(dataset.batch([int(dataset.sizes.argmax())]))
    if source is not None:
        copy_segmenter(source, model)
    return model


def _completed(design: SegmenterConfig, dataset: EventDataset, is_new: bool) -> SegmenterConfig:
    """The design, with what it leaves to the data."""
    has_truth = "vertex" in dataset.optional
    if design.event_head and not has_truth:
        raise InputError(f"{dataset.name}: has no event truth, which segmenter.event_head needs")
    chosen: dict[str, object] = {}
    if design.event_head is None and has_truth and design.design_class.sees_whole_events:
        chosen["event_head"] = True
    if is_new:
        fitted = design.design_class.fitted_config(design.design_config, dataset.sizes.mean())
        chosen[design.design_name] = fitted
    return design.model_copy(update=chosen)
