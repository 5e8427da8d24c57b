"""Colours, and saving."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from pyg_hep.errors import InputError
from pyg_hep.io.outputs import PathLike, atomic_file

__all__ = ["class_color", "figure_format", "literal", "prong_color", "save_figure"]

_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
# Okabe and Ito's colours, which colour-blind readers can tell apart. Background is grey.
_CLASS_COLORS = ("#a6a6a6", "#0072b2", "#d55e00", "#009e73", "#e6b400", "#cc79a7", "#56b4e9")
_PRONG_COLORS = [
    to_hex(colormaps[name](index))
    for name, indices in (
        ("Dark2", (2, 0, 3, 1, 4, 6)),
        ("tab20", (18, 6, 0, 16, 10, 3, 5, 9, 13, 1, 7, 19)),
    )
    for index in indices
]


def class_color(number: int) -> str:
    """The same colour for a class in every figure."""
    return _CLASS_COLORS[number] if number < len(_CLASS_COLORS) else prong_color(number)


def prong_color(number: int) -> str:
    """Colours that repeat only after 18 prongs."""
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
    with atomic_file(path, inputs) as scratch:
        figure.savefig(scratch, format=figure_format(path), dpi=150)
