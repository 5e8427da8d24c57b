"""The task that trains any segmenter."""

from collections.abc import Iterable, Mapping

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch_geometric.data import Batch

from pyg_hep import losses
from pyg_hep.data import Step
from pyg_hep.metrics import SegmentationScores
from pyg_hep.models import Segmenter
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
    """A segmenter's loss, its calibration and its validation scores."""

    model: Segmenter

    def __init__(
        self, model: Segmenter, config: TrainingConfig, optimizer_state: Mapping[str, Tensor] = {}
    ) -> None:
        super().__init__(model, config, optimizer_state)
        scales, cells = model.normalization, model.geometry.cells
        centre = round(scales.pos_mean[1]) * scales.pixel[1] if cells is None else (cells - 1) / 2
        self.augment = RandomMirrorShift(centre if config.mirror else None, config.max_shift)

    def loss(self, step: Step) -> Tensor:
        """The mixed loss per hit, on a batch that is mirrored, shifted and at times piled up."""
        batch = self.augment(step.batch)
        if self.config.pile_up and torch.rand(()) < self.config.pile_up:
            batch = pile_up(batch)
        output, hits = self.model.run(batch)
        label, prong = (join_views(batch, self.model.views, name) for name in ("y", "prong"))
        channels, features = self.model.prongs.head_channels, output.prong_features
        total = losses.mixed_loss(
            losses.class_loss(output.class_logits, label),
            self.model.prongs.loss(features[:, :channels], prong, hits, step.epoch + step.number),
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

    def scores(self, held_out: Iterable[Batch]) -> dict[str, float | None]:
        """AUC, accuracies and noise rejection."""
        scores = SegmentationScores(self.model.classes)
        for batch in held_out:
            truth = (join_views(batch, self.model.views, name) for name in ("batch", "y", "prong"))
            scores.update(*(rows.cpu().numpy() for rows in (*truth, *self.model.segment(batch))))
        return scores.headline()
