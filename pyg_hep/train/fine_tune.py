"""The config of a run that starts from another model."""

from collections.abc import Sequence

from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.models import Model, Segmenter, SegmenterConfig
from pyg_hep.train.config import RunConfig, load_config

__all__ = ["config_to_train", "freeze", "with_design_of"]


def config_to_train(model: Model) -> RunConfig:
    """The model's design, with the training that suits it, at full learning rates."""
    kind = "segmenter" if isinstance(model, Segmenter) else "generator"
    usual = load_config(model.config.design_class.default_training)
    design = model.config
    if isinstance(design, SegmenterConfig) and design.event_head:
        design = design.model_copy(update={"event_head": None})  # kept if the data has its truth
    return usual.model_copy(update={kind: design}).with_training(fine_tune_rate=1.0)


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
            usual = tuple(n for n in dataset.features if n not in source.config.head_truth)
            features = None if features == usual else features
        changed = of_data | {
            "features": features,
            "heads": source.config.heads | run.segmenter.heads,
        }
        design = SegmenterConfig.read(dict(source.config) | changed, "segmenter")
    return run.model_copy(update={kind: design})


def freeze(model: Model, parts: Sequence[str]) -> None:
    """Keep these parameters, or all those of these modules, as they are."""
    for part in parts:
        found = [own for name, own in model.named_parameters() if f"{name}.".startswith(f"{part}.")]
        if not found:
            modules = ", ".join(name for name, _ in model.named_children())
            raise InputError(f"training.frozen: the model has no {part}; its parts are {modules}")
        for parameter in found:
            parameter.requires_grad_(False)
