"""The task that trains any segmenter."""

from collections.abc import Iterable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch_geometric.data import Batch

from pyg_hep import losses
from pyg_hep.data import Step
from pyg_hep.errors import InputError
from pyg_hep.metrics import EventScores, HeadScore, SegmentationScores
from pyg_hep.models import HitOutputs, Segmenter
from pyg_hep.models.segmentation.loss import LOSSES
from pyg_hep.models.segmentation.points import join_views
from pyg_hep.models.segmentation.side_tasks import (
    DIRECTION_CHANNELS,
    SHAPE_CHANNELS,
    direction_loss,
    shape_loss,
)
from pyg_hep.schema import EVENT_TRUTH, NONE
from pyg_hep.train.augmentation import LabelledHits, pile_up, scatter_prongs, vary_readout
from pyg_hep.train.config import TrainingConfig
from pyg_hep.train.task import Task
from pyg_hep.transforms import RandomMirrorShift

__all__ = ["SegmentationTask"]

_LEAST_HITS_TO_CALIBRATE = 10_000
_DIRECTION_SHARE = 0.5  # of the weight of shapes
# The perceptrons that score pairs are soon learned, but cost nearly as much as the backbone. So
# they train on crowded events, and otherwise in only one step of this many.
_PAIRS_EVERY = 6
_SCATTERED_SHARE = 0.3  # of the steps with pile-up


class SegmentationTask(Task):
    """A segmenter's loss, its calibration and its validation scores."""

    model: Segmenter

    def __init__(self, model: Segmenter, config: TrainingConfig) -> None:
        super().__init__(model, config)
        self.mirror_and_shift = _symmetries(model, config)
        self.class_weights = _class_weights(model, config)
        self.further_losses = [LOSSES[name](section) for name, section in config.losses.items()]

    def loss(self, step: Step) -> Tensor:
        """The mixed loss per hit, on a batch that is mirrored, shifted and at times changed."""
        model = self.model
        config = self.config
        batch = self.mirror_and_shift(step.batch)
        label = join_views(batch, model.views, "y")
        prong = join_views(batch, model.views, "prong")
        rows = torch.arange(len(label), device=label.device)
        sample, crowded = self._changed(LabelledHits(*model.inputs(batch), label, prong, rows))
        outputs = model.hit_outputs(sample.inputs, sample.hits)

        number = step.epoch + step.number
        prongs = model.prongs.loss(outputs, sample.prong, number)
        if crowded or number % _PAIRS_EVERY == 0:
            prongs = prongs + model.prongs.pair_loss(outputs, sample.prong)
        classes = losses.class_loss(outputs.class_logits, sample.label, self.class_weights)
        total = losses.mixed_loss(classes, prongs, config.class_weight)
        total = total + config.shape_weight * self._side_tasks(outputs, sample.prong)
        for further_loss in self.further_losses:
            total = total + further_loss(outputs, sample.label, sample.prong)
        if model.event_head is not None and not crowded:
            vertex = model.normalization.in_pixels(batch.vertex)
            known = sample.prong, vertex, batch.event_class, batch.energy
            events = model.event_head.loss(model.event_output(outputs), sample.hits, *known)
            total = total + config.event_weight * events
        # With a zero gradient, the parts that this step leaves out still follow their momentum.
        optional = [*model.prongs.parameters(), *(model.event_head or nn.Identity()).parameters()]
        total = total + 0 * sum(parameter.sum() for parameter in optional)
        mean = total / max(len(sample.label), 1)

        for head in model.extra_heads.values():
            if head.per == "event" and crowded:
                continue
            truth = head.truth_in(batch, model.views)
            truth = truth[sample.source] if head.per == "hit" else truth
            known_rows = _known_rows(truth)
            if len(known_rows):
                mean = mean + head.loss(head(outputs)[known_rows], truth[known_rows])
        return mean

    def _side_tasks(self, outputs: HitOutputs, prong: Tensor) -> Tensor | float:
        design = self.model.config
        truth = (prong, outputs.value.unsqueeze(1), outputs.hits)
        total: Tensor | float = 0.0
        if design.prong_shapes:
            total = shape_loss(outputs.side_tasks[:, :SHAPE_CHANNELS], *truth)
        if design.prong_directions:
            directions = direction_loss(outputs.side_tasks[:, -DIRECTION_CHANNELS:], *truth)
            total = total + _DIRECTION_SHARE * directions
        return total

    def _changed(self, sample: LabelledHits) -> tuple[LabelledHits, bool]:
        """The hits, and whether they are now in new events, which have no event truth."""
        scales = self.model.normalization
        config = self.config
        if config.vary_readout and torch.rand(()) < config.vary_readout:
            sample = vary_readout(sample, scales.value_scale, not scales.whole_positions)
        if config.pile_up and torch.rand(()) < config.pile_up:
            crowd = scatter_prongs if torch.rand(()) < _SCATTERED_SHARE else pile_up
            return crowd(sample), True
        return sample, False

    @torch.no_grad()
    def finish(self, held_out: Iterable[Batch]) -> None:
        """Calibrate the classes, by the temperature that makes the held-out labels most likely."""
        pairs = [
            (self.model(batch).class_logits, join_views(batch, self.model.views, "y"))
            for batch in held_out
        ]
        logits, label = (torch.cat(column).cpu() for column in zip(*pairs, strict=True))
        is_frozen = not self.model.head.output.weight.requires_grad
        if is_frozen or (label != NONE).sum() < _LEAST_HITS_TO_CALIBRATE:
            return
        best = minimize_scalar(
            lambda scale: float(losses.class_loss(float(scale) * logits.double(), label)),
            bounds=(0.25, 2),
        )
        for parameter in self.model.head.output.parameters():
            parameter[: logits.size(1)] *= float(best.x)

    def scores(self, held_out: Iterable[Batch]) -> dict[str, float | None]:
        """AUC, accuracies and noise rejection, and those of whole events."""
        model = self.model
        hit_scores = SegmentationScores(model.classes)
        event_scores = EventScores(model.normalization.pixel, model.detector)
        head_scores = {name: HeadScore(name) for name in model.heads}
        for batch in held_out:
            hits, events, heads = model.reconstruct(batch)
            for name, head in model.extra_heads.items():
                pair = heads[name], head.truth_in(batch, model.views)
                head_scores[name].update(*(rows.cpu().numpy() for rows in pair))
            truth = (join_views(batch, model.views, name) for name in ("batch", "y", "prong"))
            hit_scores.update(*(rows.cpu().numpy() for rows in (*truth, *hits)))
            if events is not None:
                known = (batch[name] for name in EVENT_TRUTH)
                event_scores.update(*(rows.cpu().numpy() for rows in (*known, *events)))
        scores = hit_scores.headline() | (event_scores.headline() if model.event_head else {})
        for score in head_scores.values():
            scores |= score.headline()
        return scores


def _known_rows(truth: Tensor) -> Tensor:
    """Unknown truth is NaN, or -1 among whole numbers."""
    unknown = truth.isnan() if truth.is_floating_point() else truth == NONE
    return (~unknown.unsqueeze(-1).flatten(1).any(dim=1)).nonzero().squeeze(1)


def _class_weights(model: Segmenter, config: TrainingConfig) -> Tensor | None:
    given = {name.casefold(): weight for name, weight in config.class_weights.items()}
    if not given:
        return None
    weights = torch.tensor([given.pop(name.casefold(), 1.0) for name in model.classes])
    if given:
        raise InputError(
            f"training.class_weights: {min(given)} is none of {', '.join(model.classes)}"
        )
    return weights


def _symmetries(model: Segmenter, config: TrainingConfig) -> RandomMirrorShift:
    """Two views are taken to be at right angles, and more to be the planes of a wire chamber."""
    scales = model.normalization
    cells = model.geometry.cells
    mirror = config.mirror
    if mirror is True:
        mirror = "views" if len(model.views) <= 2 else "shared"
    along, across = (
        round(at) * size for at, size in zip(scales.pos_mean, scales.pixel, strict=True)
    )
    across = across if cells is None else (cells - 1) / 2
    return RandomMirrorShift(
        across if mirror == "views" else None,
        config.max_shift,
        along if mirror == "shared" else None,
    )
