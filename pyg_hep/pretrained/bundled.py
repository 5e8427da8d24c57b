"""The weights and events that come with the package."""

from pathlib import Path

from pyg_hep.errors import InputError

__all__ = ["DEFAULT_GENERATOR", "DEFAULT_SEGMENTER", "bundled_models", "sample_path"]

DEFAULT_SEGMENTER = "nova-hpst"
DEFAULT_GENERATOR = "epic-showers"

_FOLDER = Path(__file__).parent


def bundled_models() -> dict[str, Path]:
    """The file of each bundled model, by name."""
    return {path.stem: path for path in sorted(_FOLDER.glob("weights/*.safetensors"))}


def sample_path(name: str = "nova") -> Path:
    """The file of bundled simulated events with this name. No bundled model trained on it."""
    samples = {path.stem: path for path in sorted(_FOLDER.glob("samples/*.h5"))}
    if name not in samples:
        raise InputError(f"{name}: no such bundled sample; there is {', '.join(samples)}")
    return samples[name]
