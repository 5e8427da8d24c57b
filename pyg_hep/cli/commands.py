"""Each command calls the library and prints the result. Its docstring is its help."""

import os
import sys
from argparse import Namespace
from typing import Any

import pyg_hep
from pyg_hep.cli.reading import reading_options
from pyg_hep.cli.report import format_fields, format_scores, format_shower_scores
from pyg_hep.errors import InputError

__all__ = [
    "convert",
    "evaluate",
    "export",
    "generate",
    "info",
    "predict",
    "show",
    "simulate",
    "sweep",
    "train",
]


def info(options: Namespace) -> None:
    """Check files, and say what they hold."""
    print(format_fields(pyg_hep.info(_source(options.files, options), progress=not options.quiet)))


def show(options: Namespace) -> None:
    """Draw an event, with true and predicted classes and prongs, or a shower."""
    model = {"model": None} if options.model == "none" else _given(options, "model")
    settings = {"zoom": not options.whole, "overwrite": options.overwrite}
    pyg_hep.show(_source(options.files, options), options.event, options.out, **model, **settings)
    print(f"wrote {options.out}")


def train(options: Namespace) -> None:
    """Train a model."""
    from pyg_hep.train import last_metrics
    from pyg_hep.train.folder import RunFolder

    names = "minutes", "epochs", "steps", "seed", "init", "resume", "processes", "nodes", "device"
    try:
        pyg_hep.train_model(
            *_run_inputs(options), **_given(options, *names), progress=not options.quiet
        )
    except KeyboardInterrupt, SystemExit:
        if RunFolder(options.out).checkpoint.exists():
            print(f"{options.out} holds a checkpoint; add --resume to go on", file=sys.stderr)
        raise
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
        print(format_fields(last_metrics(options.out)))
        print(f"wrote {options.out}; the scores are on events held out from training")


def sweep(options: Namespace) -> None:
    """Search for the best settings, with short runs on a share of the data."""
    names = "trials", "share", "minutes", "epochs", "seed", "workers", "device"
    pyg_hep.sweep(*_run_inputs(options), **_given(options, *names), progress=not options.quiet)
    print(f"wrote best.yaml, trials.csv and trials.png in {options.out}; give best.yaml to train")


def convert(options: Namespace) -> None:
    """Write events in a layout that other tools read."""
    settings = _given(options, "allow_loss", "overwrite") | {"progress": not options.quiet}
    counts = pyg_hep.convert(_source(options.files, options), options.out, options.to, **settings)
    print(f"{format_fields(counts)}\nwrote {options.out}")


def predict(options: Namespace) -> None:
    """Give each hit a class and a prong, and each event a vertex, a class and an energy."""
    settings = _given(options, "model", "batch_size", "job", "device", "overwrite")
    pyg_hep.predict(
        _source(options.files, options), options.out, **settings, progress=not options.quiet
    )
    print(f"wrote {options.out}")


def generate(options: Namespace) -> None:
    """Generate calorimeter showers."""
    if (options.momentum is None) != (options.events is None) or (
        options.like and options.theta is not None
    ):
        raise InputError("--momentum needs --events, and --like takes no --events or --theta")
    names = "model", "momentum", "theta", "phi", "events", "seed", "steps", "job", "device"
    like = options.like and _source(options.like, options)
    pyg_hep.generate(
        options.out,
        like=like,
        **_given(options, *names, "particle", "overwrite"),
        progress=not options.quiet,
    )
    print(f"wrote {options.out}")


def simulate(options: Namespace) -> None:
    """Make training data with Geant4."""
    neutrinos = "energy", "cosmic_rays", "pile_up"
    showers = "particle", "momentum", "theta", "cells", "pitch", "threshold", "binning"
    settings = _given(options, "seed", "jobs", "overwrite", *neutrinos, *showers) | {
        "progress": not options.quiet
    }
    pyg_hep.simulate(options.detector, options.events, options.out, **settings)
    print(f"wrote {options.out}")


def evaluate(options: Namespace) -> None:
    """Score predictions against truth, or generated showers against Geant4's."""
    scores = pyg_hep.evaluate(
        _source(options.truth, options),
        options.result,
        options.out,
        overwrite=options.overwrite,
        progress=not options.quiet,
    )
    print((format_shower_scores if "generators" in scores else format_scores)(scores))
    if options.out is not None:
        print(f"\nwrote metrics.json and figures in {options.out}")


def export(options: Namespace) -> None:
    """Write a segmenter or a generator as one ONNX file. It may take minutes."""
    pyg_hep.export_onnx(
        options.out, **_given(options, "model", "steps", "particle", "whole_events", "overwrite")
    )
    print(f"wrote {options.out}")


def _source(files: Any, options: Namespace) -> Any:
    from pyg_hep.io.opening import Unopened

    return Unopened(files, reading_options(options))


def _run_inputs(options: Namespace) -> tuple[Any, Any, str]:
    """The config, the data and the folder of `train` or `sweep`."""
    return options.config, _source(options.data, options), options.out


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that the user set. The library holds the defaults of the others."""
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}
