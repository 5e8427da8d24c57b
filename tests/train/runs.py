"""Small runs that several tests need."""

import csv
import signal

from pyg_hep.train import RunConfig
from pyg_hep.train.optimizer import Muon
from tests.helpers import GENERATORS, SEGMENTERS, sample_columns, write


def config_and_data(name, folder, **training):
    small = {"batch_hits": 500, "batch_showers": 4, "validation_share": 0.2, "device": "cpu"}
    if name in SEGMENTERS:
        config = RunConfig(segmenter=SEGMENTERS[name], training=small | training)
        columns = sample_columns("nova", 30)
    else:
        config = RunConfig(generator=GENERATORS[name], training=small | training)
        columns = sample_columns("calorimeter", 30)
    return config, write(folder / "data.h5", columns)


def history(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def signal_at(monkeypatch, *steps, number=signal.SIGTERM):
    """Signal this process as these steps begin. Returns each step's learning rate."""
    rates = []
    zero_grad = Muon.zero_grad

    def begin_step(optimizer):
        rates.append(optimizer.param_groups[1]["lr"])
        if len(rates) in steps:
            signal.raise_signal(number)
        zero_grad(optimizer)

    monkeypatch.setattr(Muon, "zero_grad", begin_step)
    return rates
