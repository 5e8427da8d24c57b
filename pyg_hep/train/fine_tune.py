"""Starts a run from another model's weights."""

import torch

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.models import Model, Segmenter
from pyg_hep.train.config import RunConfig

__all__ = ["copy_weights", "with_design_of"]


def with_design_of(run: RunConfig, source: Model, dataset: EventDataset) -> RunConfig:
    """The config, with the design that the weights belong to."""
    kind = "segmenter" if isinstance(source, Segmenter) else "generator"
    if getattr(run, kind) is None:
        raise InputError(f"{run.training.init}: is a {kind}, but the config is not for one")
    design = source.config
    if isinstance(source, Segmenter) and run.segmenter is not None:
        # What describes the data, and not the network, follows the new config and the new data.
        of_data = {
            name: getattr(run.segmenter, name) for name in ("event_head", "pixel", "detector")
        }
        features = run.segmenter.features
        if features is None:
            features = tuple(n for n in source.features if dataset.has_feature(n))
            features = None if features == dataset.features else features
        design = source.config.model_copy(update=of_data | {"features": features})
    return run.model_copy(update={kind: design})


@torch.no_grad()
def copy_weights(source: Model, model: Model) -> None:
    """Copy every parameter that fits. Classes are matched by name, and as many views by order.

    The rest, which belongs to new classes, views or cells, stays as it was drawn.
    """
    old, new = dict(source.named_parameters()), dict(model.named_parameters())
    if isinstance(source, Segmenter) and isinstance(model, Segmenter):
        if len(source.views) == len(model.views):  # names hold the views', which may differ
            names = (name for name, _ in model.backbone.named_parameters("backbone"))
            old |= dict(zip(names, source.backbone.parameters(), strict=True))
        for name, fresh in model.head.output.named_parameters("head.output"):
            rows, known = fresh.clone(), old[name]
            rows[len(model.classes) :] = known[len(source.classes) :]
            for number, own in enumerate(model.classes):
                if own in source.classes:
                    rows[number] = known[source.classes.index(own)]
            old[name] = rows  # type: ignore[assignment]
    for name, parameter in new.items():
        if name in old and old[name].shape == parameter.shape:
            parameter.copy_(old[name])
