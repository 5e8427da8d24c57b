"""The task that trains any segmenter."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep import losses
from pyg_hep.data import EventDataset
from pyg_hep.errors import InputError
from pyg_hep.metrics import SegmentationScores
from pyg_hep.models import Normalization, Segmenter, SegmenterConfig
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.models.segmentation.shapes import shape_loss
from pyg_hep.schema import NONE
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.pile_up import pile_up
from pyg_hep.train.task import Task
from pyg_hep.transforms import RandomMirrorShift

__all__ = ["SegmentationTask"]

_LEAST_HITS_TO_CALIBRATE = 10_000


class SegmentationTask(Task):
    """Builds a `Segmenter` for a data set, and gives its loss and its validation scores."""

    model: Segmenter

    def __init__(self, design: SegmenterConfig, config: TrainingConfig, data: EventDataset) -> None:
        centre = (data.require_map("training a segmenter", truth=True).cells - 1) / 2
        super().__init__(
            Segmenter(design, data.views, data.classes, _measure(data, design)), config
        )
        self.augment = RandomMirrorShift(centre if config.mirror else None, config.max_shift)
        self.scores = SegmentationScores(data.classes)

    def loss(self, batch: Batch) -> Tensor:
        """The mixed loss per hit, on a batch that is mirrored, shifted and at times piled up."""
        batch = self.augment(batch)
        if self.config.pile_up and torch.rand(()) < self.config.pile_up:
            batch = pile_up(batch)
        output, hits = self.model.run(batch)
        label, prong = (join_views(batch, self.model.views, name) for name in ("y", "prong"))
        channels, features = self.model.prongs.head_channels, output.prong_features
        total = losses.mixed_loss(
            losses.class_loss(output.class_logits, label),
            self.model.prongs.loss(features[:, :channels], prong, hits.event),
            self.config.class_weight,
        )
        if self.model.config.prong_shapes:
            value = join_views(batch, self.model.views, "x") / self.model.normalization.value_scale
            total = total + self.config.shape_weight * shape_loss(
                features[:, channels:], prong, value, hits
            )
        return total / max(len(label), 1)

    @torch.no_grad()
    def finish(self, held_out: Iterable[Batch]) -> None:
        """Calibrate the classes, by the temperature that makes the held-out labels most likely."""
        pairs = [
            (self.model(batch).class_logits, join_views(batch, self.model.views, "y"))
            for batch in held_out
        ]
        logits, label = (torch.cat(column).cpu() for column in zip(*pairs, strict=True))
        if (label != NONE).sum() < _LEAST_HITS_TO_CALIBRATE:
            return
        best = minimize_scalar(
            lambda scale: float(losses.class_loss(float(scale) * logits.double(), label)),
            bounds=(0.25, 2),
        )
        for parameter in self.model.head.output.parameters():
            parameter[: logits.size(1)] *= float(best.x)

    def on_validation_start(self) -> None:
        """Start new scores."""
        self.scores = SegmentationScores(self.model.classes)

    def validation_step(self, batch: Batch) -> None:
        """Add a batch to the scores."""
        truth = (join_views(batch, self.model.views, name) for name in ("batch", "y", "prong"))
        self.scores.update(*(rows.cpu().numpy() for rows in (*truth, *self.model.segment(batch))))

    def validation_scores(self) -> dict[str, float | None]:
        """AUC, accuracies and noise rejection."""
        return self.scores.headline()


def _measure(dataset: EventDataset, design: SegmenterConfig) -> Normalization:
    """The data's scales. This pass also reports a bad hit now, and not hours into training."""
    hits, labelled, value, pos, square = 0, 0, 0.0, np.zeros(2), np.zeros(2)
    for block in dataset.blocks():
        if (
            design.prongs == "slots"
            and (prongs := block.count_prongs()).max() > design.prong_channels
        ):
            raise InputError(
                f"{dataset.name}: event {block.events['event_id'][prongs.argmax()]} has "
                f"{prongs.max()} prongs, too many for the slots; raise segmenter.prong_channels"
            )
        at = block.hits["pos"].T.astype(np.float64, order="C")
        hits, pos, square = hits + at.shape[1], pos + at.sum(axis=1), square + (at**2).sum(axis=1)
        value += float(np.abs(block.hits["x"]).sum(dtype=np.float64))
        labelled += int(((block.hits["y"] != NONE) | (block.hits["prong"] != NONE)).sum())
    if not labelled:
        raise InputError(f"{dataset.name}: no hit has a true class or prong to train on")
    mean = pos / hits
    std = np.sqrt(np.maximum(square / hits - mean**2, 1))
    return Normalization(value_scale=value / hits or 1.0, pos_mean=tuple(mean), pos_std=tuple(std))
