"""Scores, accumulated over any number of events in bounded memory."""

from pyg_hep.metrics.classes import ClassScores
from pyg_hep.metrics.events import EventScores
from pyg_hep.metrics.heads import HeadScore
from pyg_hep.metrics.prong_matching import ProngScores
from pyg_hep.metrics.segmentation import SegmentationScores
from pyg_hep.metrics.shower_samples import Distributions, ShowerSample

__all__ = [
    "ClassScores",
    "Distributions",
    "EventScores",
    "HeadScore",
    "ProngScores",
    "SegmentationScores",
    "ShowerSample",
]
