"""Writes a model for use outside Python."""

from pathlib import Path

from pyg_hep.errors import InputError, naming
from pyg_hep.export import to_onnx
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.replacing import require_own_output
from pyg_hep.io.species import Particle
from pyg_hep.models import Model, Segmenter
from pyg_hep.pretrained import DEFAULT_SEGMENTER, load_model, model_path

__all__ = ["export_onnx"]


def export_onnx(
    out: PathLike,
    model: Model | PathLike = DEFAULT_SEGMENTER,
    *,
    steps: int | None = None,
    particle: Particle | None = None,
    whole_events: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a model as one ONNX file, which takes one event, or one particle, at a time.

    Args:
        out: The file to write.
        model: A segmenter or a generator, or anything that `load_model` takes.
        steps: For a diffusion model. The default is its own.
        particle: For a generator of several species: export only this one, so that the file needs
            no input `pdg`.
        whole_events: For a segmenter: also give the event's vertex, class and energy.
        overwrite: Replace `out` even if it is not an earlier output of this call.

    Returns:
        `out`.
    """
    inputs = [] if isinstance(model, Model) else [model_path(model)]
    found = model if isinstance(model, Model) else load_model(model)
    require_own_output(out, "export", "ONNX", overwrite, inputs)
    with atomic_file(out, inputs) as scratch, naming(str(model) if inputs else "the model"):
        if steps is not None and isinstance(found, Segmenter):
            raise InputError("steps are for a diffusion model, but this is a segmenter")
        if particle is not None and isinstance(found, Segmenter):
            raise InputError("a particle is for a generator, but this is a segmenter")
        if whole_events and not (isinstance(found, Segmenter) and found.event_head):
            raise InputError("gives nothing for whole events, since it had no such truth to learn")
        to_onnx(found, scratch, steps, whole_events, particle)
    return Path(out).expanduser()
