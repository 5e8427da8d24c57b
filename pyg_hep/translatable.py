"""Lets `pyg_hep.export.translations` give a function another form while a model is exported.

This is the only place that asks whether an export is under way. It also serves a user's own call
of `torch.onnx.export`, which is why the translations are imported from here.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch

__all__ = ["is_traced", "translatable", "translates"]

Function = TypeVar("Function", bound=Callable[..., Any])

_TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def translatable(function: Function) -> Function:
    """Mark a function that ONNX cannot express, or runs slowly. It stays `__wrapped__`."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_exporting():
            return function(*arguments, **keywords)
        if not _TRANSLATIONS:
            import_module("pyg_hep.export.translations")
        return _TRANSLATIONS[function](*arguments, **keywords)

    return cast(Function, call)


def translates(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register the form of a `translatable` function that an export traces."""

    def register(translation: Function) -> Function:
        _TRANSLATIONS[function.__wrapped__] = translation  # type: ignore[attr-defined]
        return translation

    return register


def is_traced() -> bool:
    """Whether a graph is being recorded that will run without Python, and so without kernels."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return torch._C._is_tracing()
