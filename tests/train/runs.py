"""Small runs that several tests need."""

import csv

from pyg_hep.train import RunConfig
from tests.helpers import GENERATORS, SEGMENTERS, sample_columns, write


def config_and_data(name, folder, **training):
    kind, sample = ("segmenter", "nova") if name in SEGMENTERS else ("generator", "calorimeter")
    training = {"batch_hits": 500, "batch_showers": 4, "validation_share": 0.2} | training
    config = RunConfig(**{kind: (SEGMENTERS | GENERATORS)[name]}, training=training)
    return config, write(folder / "data.h5", sample_columns(sample, 30))


def history(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))
