"""Lets `pyg_hep.export.translations` give a function another form while a model is exported.

This is the only place that asks whether an export is under way. It also serves a user's own call
of `torch.onnx.export`, which is why the translations are imported from here.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, cast

import torch
from torch.compiler import is_compiling, is_exporting
from torch.utils._python_dispatch import _disable_current_modes

__all__ = ["is_traced", "translatable", "translates", "untranslated"]


_TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def translatable[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that ONNX cannot express, or runs slowly."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not is_exporting():
            return function(*arguments, **keywords)
        _import_translations()
        return _TRANSLATIONS.get(function, function)(*arguments, **keywords)

    return cast(Function, call)


def translates[Function: Callable[..., Any]](
    function: Callable[..., Any],
) -> Callable[[Function], Function]:
    """Register the form of a `translatable` function that an export traces."""

    def register(translation: Function) -> Function:
        _TRANSLATIONS[untranslated(function)] = translation
        return translation

    return register


def untranslated[Function: Callable[..., Any]](function: Function) -> Function:
    """A `translatable` function as it was written, for a translation to fall back on."""
    return cast(Function, function.__wrapped__)  # type: ignore[attr-defined]


def is_traced() -> bool:
    """Whether a graph is being recorded that will run without Python, and so without kernels."""
    if is_compiling():
        return is_exporting()
    return torch._C._is_tracing()


def _import_translations() -> None:
    # A tensor that a module makes on import must be a real one, and no part of the graph.
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        import_module("pyg_hep.export.translations")


# In a loop's body, torch must run the import and not trace it. This is the mark that
# `torch.compiler.assume_constant_result` sets, but calling that would load the whole compiler.
_import_translations._dynamo_marked_constant = True  # type: ignore[attr-defined]
