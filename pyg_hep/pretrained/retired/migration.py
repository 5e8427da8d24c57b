"""Rewrites what releases up to 0.3.0 saved of a model in today's terms."""

import math
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from pyg_hep.models.segmentation.backbones.multi_scale import MultiScaleConfig
from pyg_hep.nn import InterViewAttention
from pyg_hep.pretrained.retired.config import RetiredConfig
from pyg_hep.units import ACROSS, ALONG, MEAN_VALUE, Usual

__all__ = ["migrated_design", "migrated_generator", "migrated_segmenter", "migrated_weights"]

_OLD_DEFAULTS: dict[str, Any] = {
    "prongs": "embedding",
    "prong_shapes": False,
    "prong_directions": False,
}
_SPREAD_OF_MEANS = 0.5  # in the logarithm of an event's mean value
_RETIRED_SETTINGS = RetiredConfig.model_fields.keys() - MultiScaleConfig.model_fields.keys()


def migrated_segmenter(fields: dict[str, Any]) -> dict[str, Any]:
    """A model file's description, from format version 1, 2 or 3. A damaged one stays as it is."""
    config = fields.get("config")
    scales = fields.get("normalization")
    if not (isinstance(config, dict) and isinstance(scales, dict)):
        return fields
    config = _OLD_DEFAULTS | config
    scales = dict(scales)
    limit = scales.pop("most_crowding", None)
    if isinstance(config.get("hybrid"), dict):
        config["retired"] = config.pop("hybrid") | {"most_crowding": limit}
    with suppress(TypeError, ValueError):
        scales["usual"] = _usual_sizes(**scales)
    return fields | {"config": config, "normalization": scales}


def _usual_sizes(
    value_scale: float = 1.0, pixel: Any = (1, 1), whole_positions: bool | None = None, **_: Any
) -> Usual:
    """What the stored scales say of the training data's units. A scale of 1 was never measured."""
    usual = {} if value_scale == 1 else {MEAN_VALUE: (math.log(value_scale), _SPREAD_OF_MEANS)}
    if whole_positions:
        usual |= {ALONG: (math.log(pixel[0]), 0.0), ACROSS: (math.log(pixel[1]), 0.0)}
    return usual


def migrated_design(design: Any) -> Any:
    """The `segmenter` of a config file. A run of release 0.3.0 wrote every setting into its own."""
    backbone = design.get("hybrid") if isinstance(design, dict) else None
    if not (isinstance(backbone, dict) and backbone.keys() & _RETIRED_SETTINGS):
        return design
    return _OLD_DEFAULTS | design | {"hybrid": None, "retired": backbone}


def migrated_generator(fields: dict[str, Any]) -> dict[str, Any]:
    """A model file's description. One that names no `recent_cells` was saved before it had any."""
    config = fields.get("config")
    design = config.get("cell_by_cell") if isinstance(config, dict) else None
    if not (isinstance(config, dict) and isinstance(design, dict)):
        return fields
    return fields | {"config": config | {"cell_by_cell": {"recent_cells": 0} | design}}


def migrated_weights(tensors: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Format version 1 numbered the convs of `InterViewAttention`, which are now named by view."""
    renamed = dict(tensors)
    for path, layer in model.named_modules():
        if isinstance(layer, InterViewAttention):
            for number, name in enumerate(layer.convs):
                for key in layer.convs[name].state_dict():
                    if (old := f"{path}.convs.{number}.{key}") in renamed:
                        renamed[f"{path}.convs.{name}.{key}"] = renamed.pop(old)
    return renamed
