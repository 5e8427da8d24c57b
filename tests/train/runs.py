"""Small runs that several tests need."""

import csv
import signal

from pyg_hep.train import RunConfig
from pyg_hep.train.muon import Muon
from tests.helpers import GENERATORS, SEGMENTERS, sample_columns, write


def config_and_data(name, folder, **training):
    kind, sample = ("segmenter", "nova") if name in SEGMENTERS else ("generator", "calorimeter")
    training = {
        "batch_hits": 500,
        "batch_showers": 4,
        "validation_share": 0.2,
        "device": "cpu",
    } | training
    config = RunConfig(**{kind: (SEGMENTERS | GENERATORS)[name]}, training=training)
    return config, write(folder / "data.h5", sample_columns(sample, 30))


def history(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def signal_at(monkeypatch, *steps, number=signal.SIGTERM):
    """Signal this process during these optimiser steps. Returns each step's learning rate."""
    rates, step = [], Muon.step

    def signalling_step(self, closure):
        rates.append(self.param_groups[1]["lr"])
        if len(rates) in steps:
            signal.raise_signal(number)
        return step(self, closure)

    monkeypatch.setattr(Muon, "step", signalling_step)
    return rates
