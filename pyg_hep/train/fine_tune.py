"""Starts a run from another model's weights."""

from collections.abc import Sequence

import torch

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.models import Model, Segmenter, SegmenterConfig
from pyg_hep.train.config import RunConfig, load_config

__all__ = ["config_to_train", "copy_weights", "freeze", "with_design_of"]


def config_to_train(model: Model) -> RunConfig:
    """The model's design, with the training that suits it, at full learning rates."""
    kind = "segmenter" if isinstance(model, Segmenter) else "generator"
    usual = load_config(model.config.design_class.default_training)
    return usual.model_copy(update={kind: model.config}).with_training(fine_tune_rate=1.0)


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
        if features is None and source.normalization.are_measured:
            features = tuple(n for n in source.features if dataset.has_feature(n))
            features = None if features == dataset.features else features
        changed = of_data | {
            "features": features,
            "heads": source.config.heads | run.segmenter.heads,
        }
        design = SegmenterConfig.read(dict(source.config) | changed, "segmenter")
    return run.model_copy(update={kind: design})


@torch.no_grad()
def copy_weights(source: Model, model: Model) -> None:
    """Copy every parameter that fits. Classes are matched by name, and as many views by order.

    The rest, which belongs to new classes, views or cells, stays as it was drawn.
    """
    old = dict(source.named_parameters())
    new = dict(model.named_parameters())
    if isinstance(source, Segmenter) and isinstance(model, Segmenter):
        if len(source.views) == len(model.views):  # names hold the views', which may differ
            names = (name for name, _ in model.backbone.named_parameters("backbone"))
            old |= dict(zip(names, source.backbone.parameters(), strict=True))
        for name, fresh in model.head.output.named_parameters("head.output"):
            rows = fresh.clone()
            known = old[name]
            rows[len(model.classes) :] = known[len(source.classes) :]
            for number, own in enumerate(model.classes):
                if own in source.classes:
                    rows[number] = known[source.classes.index(own)]
            old[name] = rows  # type: ignore[assignment]
    for name, parameter in new.items():
        if name in old and old[name].shape == parameter.shape:
            parameter.copy_(old[name])


def freeze(model: Model, parts: Sequence[str]) -> None:
    """Keep these parameters, or all those of these modules, as they are."""
    for part in parts:
        found = [own for name, own in model.named_parameters() if f"{name}.".startswith(f"{part}.")]
        if not found:
            modules = ", ".join(name for name, _ in model.named_children())
            raise InputError(f"training.frozen: the model has no {part}; its parts are {modules}")
        for parameter in found:
            parameter.requires_grad_(False)
