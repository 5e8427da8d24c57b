"""The weights and events that come with the package."""

from collections.abc import Collection
from pathlib import Path

from pyg_hep.errors import InputError
from pyg_hep.schema import NOVA_VIEWS, WIRE_VIEWS

__all__ = [
    "DEFAULT_GENERATOR",
    "DEFAULT_SEGMENTER",
    "SEGMENTERS",
    "bundled_models",
    "bundled_segmenter",
    "default_generators",
    "sample_path",
]

DEFAULT_SEGMENTER = "nova-hpst"
DEFAULT_GENERATOR = "epic-showers"
SEGMENTERS: dict[tuple[str, ...], str] = {NOVA_VIEWS: DEFAULT_SEGMENTER, WIRE_VIEWS: "argon-hpst"}
"""The bundled segmenter for each set of views."""

_FOLDER = Path(__file__).parent


def bundled_models() -> dict[str, Path]:
    """The file of each bundled model, by name."""
    return {path.stem: path for path in sorted(_FOLDER.glob("weights/*.safetensors"))}


def bundled_segmenter(views: Collection[str]) -> str:
    """The name of the bundled segmenter for these views."""
    for own, name in SEGMENTERS.items():
        if sorted(own) == sorted(views):
            return name
    offer = " and ".join(f"{name} has {', '.join(own)}" for own, name in SEGMENTERS.items())
    raise InputError(
        f"has the views {', '.join(views)}, but {offer}; train a model, and name it with --model"
    )


def default_generators() -> list[str]:
    """The best bundled generator of each calorimeter. Its name is `<calorimeter>-showers`."""
    return [name for name in bundled_models() if name.endswith("-showers")]


def sample_path(name: str = "nova") -> Path:
    """The file of bundled simulated events with this name. No bundled model trained on it."""
    samples = {path.stem: path for path in sorted(_FOLDER.glob("samples/*.h5"))}
    if name not in samples:
        raise InputError(f"{name}: no such bundled sample; there is {', '.join(samples)}")
    return samples[name]
