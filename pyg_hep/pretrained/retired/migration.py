"""Rewrites what releases up to 0.3.0 saved of a segmenter in today's terms."""

from typing import Any

from pyg_hep.models.segmentation.config import HybridConfig
from pyg_hep.pretrained.retired.config import RetiredConfig

__all__ = ["migrated_design", "migrated_segmenter"]

_OLD_DEFAULTS: dict[str, Any] = {
    "prongs": "embedding",
    "prong_shapes": False,
    "prong_directions": False,
}
_RETIRED_SETTINGS = RetiredConfig.model_fields.keys() - HybridConfig.model_fields.keys()


def migrated_segmenter(fields: dict[str, Any]) -> dict[str, Any]:
    """A model file's description, from format version 1, 2 or 3. A damaged one stays as it is."""
    config, scales = fields.get("config"), fields.get("normalization")
    if not (isinstance(config, dict) and isinstance(scales, dict)):
        return fields
    config, scales = _OLD_DEFAULTS | config, dict(scales)
    limit = scales.pop("most_crowding", None)
    if isinstance(config.get("hybrid"), dict):
        config["retired"] = config.pop("hybrid") | {"most_crowding": limit}
    return fields | {"config": config, "normalization": scales}


def migrated_design(design: Any) -> Any:
    """The `segmenter` of a config file. A run of release 0.3.0 wrote every setting into its own."""
    backbone = design.get("hybrid") if isinstance(design, dict) else None
    if not (isinstance(backbone, dict) and backbone.keys() & _RETIRED_SETTINGS):
        return design
    return _OLD_DEFAULTS | design | {"hybrid": None, "retired": backbone}
