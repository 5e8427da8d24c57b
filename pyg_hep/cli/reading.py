"""The choices that some files need, as arguments of every command that reads events."""

import argparse
from typing import Any

__all__ = ["add_reading_arguments", "reading_options"]

_NAMES: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "collections": _NAMES | {"help": "EDM4hep: the calorimeter hits to read"},
    "binning": {"metavar": "XML", "help": "CaloChallenge: the file of its voxels"},
    "pid": {"type": int, "help": "the binning's particle, if the XML file has several"},
    "threshold": {"type": float, "metavar": "GEV", "help": "of a voxel (default: the challenge's)"},
    "particle": {"help": "such as e- or 11, for showers that name none; or unknown, for all"},
    "grid": {"help": "boxes to sum cell lists in: a YAML file, '{shape: ...}' or epic"},
    "axis": {"help": "that showers run along: x, y, z, or as --axis=-z (default: z)"},
    "crop": {"action": "store_const", "const": True, "help": "drop cells outside the grid"},
    "columns": _NAMES | {"metavar": "ROLE=NAME", "help": "tables: your columns, as in value=adc"},
    "classes": _NAMES | {"help": "for the labels 0, 1, ..., or each as NAME=LABEL,LABEL"},
    "views": _NAMES | {"help": "for the views 0, 1, ..."},
    "features": _NAMES
    | {"help": "further numbers to read for each hit (default: rms; '' for none)"},
    "scale": _NAMES | {"metavar": "NAME=FACTOR", "help": "convert units, as in value=0.5"},
    "pos_scale": {"type": float, "nargs": 2, "metavar": "FACTOR", "help": "the same for each axis"},
    "swap_axes": {"action": argparse.BooleanOptionalAction, "help": "the shared axis is second"},
    "shape": {"type": int, "nargs": 3, "metavar": "N", "help": "zlib images: views, wires, ticks"},
}


def add_reading_arguments(parser: argparse.ArgumentParser, but: str | None = None) -> None:
    """Add a group with one argument for each of `ReadOptions`, `but` one that the command has."""
    group = parser.add_argument_group("reading, for the files that need it")
    for name, settings in _ARGUMENTS.items():
        if name != but:
            group.add_argument(f"--{name.replace('_', '-')}", **settings)


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, for `open_dataset`."""
    given = {name: value for name in _ARGUMENTS if (value := getattr(options, name)) is not None}
    if any("=" in text for text in given.get("classes", ())):
        pairs = (text.partition("=") for text in given["classes"])
        given["classes"] = {name: (labels or name).split(",") for name, _, labels in pairs}
    for name in {"collections", "classes", "views", "features", "columns", "scale"} & given.keys():
        if isinstance(given[name], list):
            given[name] = [part for text in given[name] for part in text.split(",") if part]
    for name in {"columns", "scale"} & given.keys():
        given[name] = dict(text.partition("=")[::2] for text in given[name])
    return given
