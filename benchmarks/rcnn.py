"""The HPST paper's image baseline: Mask R-CNN on each view. It needs the rcnn extra."""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torchvision.models.detection import maskrcnn_resnet50_fpn_v2
from torchvision.ops import masks_to_boxes

from pyg_hep.data import EventDataset
from pyg_hep.models import Segmentation
from pyg_hep.progress import progress_bar
from pyg_hep.schema import NONE, NOVA_CLASSES, NOVA_VIEWS
from pyg_hep.train.schedule import rate_factor

_MAP, _LEARNING_RATE = (100, 80), 2e-4
# torchvision's 512 regions an image are nearly all empty here, and take ten times as long.
_TRAINING_REGIONS = 32


class MaskRCNN(nn.Module):
    """Class 0, background, is also torchvision's."""

    def __init__(self) -> None:
        super().__init__()
        self.network = maskrcnn_resnet50_fpn_v2(
            num_classes=len(NOVA_CLASSES),
            min_size=80,
            max_size=90,
            box_batch_size_per_image=_TRAINING_REGIONS,
        )

    def loss(self, event: HeteroData) -> Tensor:
        """The sum of torchvision's losses. Each prong of a view is one object."""
        images, targets = zip(
            *((_image(event[v]), _objects(event[v])) for v in NOVA_VIEWS), strict=True
        )
        return torch.stack(list(self.network(images, targets).values())).sum()

    @torch.no_grad()
    def segment(self, event: HeteroData) -> Segmentation:
        """Views are not matched by the network, so their prongs are paired by size."""
        probabilities, prongs = [], []
        found = self.network([_image(event[view]) for view in NOVA_VIEWS])
        for view, objects in zip(NOVA_VIEWS, found, strict=True):
            plane, cell = event[view].pos.long().T
            # Row 0 stands for no object.
            claim = objects["masks"][:, 0, plane, cell] * objects["scores"].unsqueeze(1)
            claim = torch.cat([torch.full((1, len(plane)), 1e-3), claim])
            label = nn.functional.pad(objects["labels"], (1, 0))
            votes = torch.full((len(NOVA_CLASSES), len(plane)), 1e-6).index_add(0, label, claim)
            probabilities.append((votes / votes.sum(dim=0)).T)
            owner = claim.argmax(dim=0)
            rank = owner.bincount(minlength=len(claim))[1:].argsort(descending=True).argsort()
            prongs.append(nn.functional.pad(rank, (1, 0), value=NONE)[owner])
        return Segmentation(torch.cat(probabilities), torch.cat(prongs))


def train(events: EventDataset, minutes: float) -> tuple[MaskRCNN, int]:
    """A model, trained from scratch on one event a step, and the events that it saw."""
    torch.manual_seed(0)
    model, random, seen = MaskRCNN(), np.random.default_rng(0), 0
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, fused=True)
    start = time.monotonic()
    with progress_bar(True, "training Mask R-CNN", 1.0, bar_format="{l_bar}{bar}") as bar:
        while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * rate_factor(progress)
            model.loss(events[int(random.integers(len(events)))]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            seen += 1
            bar.update(progress - bar.n)
    return model.eval(), seen


def _image(view: HeteroData) -> Tensor:
    image = torch.zeros(_MAP).index_put(tuple(view.pos.long().T), view.x[:, 0].log1p() / 5)
    return image.expand(3, -1, -1)


def _objects(view: HeteroData) -> dict[str, Tensor]:
    known = (view.prong != NONE) & (view.y > 0)
    prongs, number = view.prong[known].unique(return_inverse=True)
    masks = torch.zeros(len(prongs), *_MAP, dtype=torch.uint8)
    masks[(number, *view.pos[known].long().T)] = 1
    votes = torch.zeros(len(prongs), len(NOVA_CLASSES)).index_put(
        (number, view.y[known]), torch.ones(()), True
    )
    boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    return {"boxes": boxes, "labels": votes.argmax(dim=1), "masks": masks}
