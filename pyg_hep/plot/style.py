"""Colours, and saving."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pyg_hep.errors import InputError
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.replacing import IMAGE_MARK

__all__ = ["class_color", "figure_format", "literal", "prong_color", "save_figure"]

_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
# Okabe and Ito's colours, which colour-blind readers can tell apart. Background is grey.
_CLASS_COLORS = ("#a6a6a6", "#0072b2", "#d55e00", "#009e73", "#e6b400", "#cc79a7", "#56b4e9")
# None is one of the colours above, so that the two halves of a display are not confused.
_PRONG_COLORS = (
    *("#5e3c99", "#e7298a", "#17becf", "#8c510a", "#8db600", "#b2182b", "#202020", "#b39ddb"),
    *("#fb9a99", "#01473e", "#dfc27d", "#9ecae1", "#7f0055", "#6b6b00", "#ff5050", "#1f2f8f"),
)


def class_color(number: int) -> str:
    """The same colour for a class in every figure."""
    return _CLASS_COLORS[number] if number < len(_CLASS_COLORS) else prong_color(number)


def prong_color(number: int) -> str:
    """Colours that repeat only after 16 prongs."""
    return _PRONG_COLORS[number % len(_PRONG_COLORS)]


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def figure_format(path: PathLike) -> str:
    """The image format that a file name asks for."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise InputError(f"{path}: expected a name that ends in .{', .'.join(_FORMATS)}")
    return suffix


def save_figure(figure: Figure, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write a figure atomically, unless `path` is one of `inputs`."""
    kind = figure_format(path)
    mark: dict[str, Any] = {"metadata": {"Creator": IMAGE_MARK}}
    if kind in ("jpg", "jpeg"):
        mark = {"pil_kwargs": {"comment": IMAGE_MARK}}
    with atomic_file(path, inputs) as scratch:
        figure.savefig(scratch, format=kind, dpi=150, **mark)
