"""Each command calls the library and prints the result. Its docstring is its help."""

from argparse import Namespace
from typing import Any

import pyg_hep
from pyg_hep.cli.report import format_fields, format_scores, format_shower_scores
from pyg_hep.errors import InputError

__all__ = ["evaluate", "export", "generate", "info", "predict", "show", "simulate", "train"]


def info(options: Namespace) -> None:
    """Check files, and say what they hold."""
    print(format_fields(pyg_hep.info(options.files, progress=not options.quiet)))


def show(options: Namespace) -> None:
    """Draw an event, with true and predicted classes and prongs, or a shower."""
    model = {"model": None} if options.model == "none" else _given(options, "model")
    pyg_hep.show(options.files, options.event, options.out, **model)
    print(f"wrote {options.out}")


def train(options: Namespace) -> None:
    """Train a model."""
    from pyg_hep.train import last_metrics

    budget = _given(options, "minutes", "epochs", "seed")
    pyg_hep.train_model(
        options.config, options.data, options.out, **budget, progress=not options.quiet
    )
    print(format_fields(last_metrics(options.out)))
    print(f"wrote {options.out}; the scores are on events held out from training")


def predict(options: Namespace) -> None:
    """Give each hit a class and a prong."""
    settings = _given(options, "model", "batch_size")
    pyg_hep.predict(options.files, options.out, **settings, progress=not options.quiet)
    print(f"wrote {options.out}")


def generate(options: Namespace) -> None:
    """Generate calorimeter showers."""
    if (options.momentum is None) != (options.events is None) or (
        options.like and options.theta is not None
    ):
        raise InputError("--momentum needs --events, and --like takes no --events or --theta")
    names = "model", "like", "momentum", "theta", "phi", "events", "seed", "steps"
    pyg_hep.generate(options.out, **_given(options, *names), progress=not options.quiet)
    print(f"wrote {options.out}")


def simulate(options: Namespace) -> None:
    """Make training data with Geant4."""
    names = "seed", "jobs", "energy", "particle", "momentum", "theta", "cells", "pitch", "threshold"
    settings = _given(options, *names) | {"progress": not options.quiet}
    pyg_hep.simulate(options.detector, options.events, options.out, **settings)
    print(f"wrote {options.out}")


def evaluate(options: Namespace) -> None:
    """Score predictions against truth, or generated showers against Geant4's."""
    scores = pyg_hep.evaluate(
        options.truth, options.result, options.out, progress=not options.quiet
    )
    print((format_shower_scores if "generators" in scores else format_scores)(scores))
    if options.out is not None:
        print(f"\nwrote metrics.json and figures in {options.out}")


def export(options: Namespace) -> None:
    """Write a segmenter or a point-cloud generator as one ONNX file. It may take minutes."""
    pyg_hep.export_onnx(options.out, **_given(options, "model", "steps"))
    print(f"wrote {options.out}")


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that the user set. The library holds the defaults of the others."""
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}
