"""Train, save and run a segmenter with your own backbone, extra head and loss.

pyg-hep predict my.h5 --plugin examples/own_model.py --model own_output/run --out pred.h5
"""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import pyg_hep
from pyg_hep.models import Backbone, Head, HitOutputs, Loss, Normalization, Points, Settings
from pyg_hep.nn import ViewAttentionConv
from pyg_hep.train import RunConfig


@pyg_hep.register_backbone
class Neighbours(Backbone):
    """Each hit attends to its nearest hits in its own view."""

    name = "neighbours"

    class Config(Settings):
        width: int = 32

    def __init__(self, config: Config, views: list[str], scales: Normalization) -> None:
        super().__init__(config, views, scales)
        width = self.out_channels = config.width
        self.embed = nn.Linear(scales.standard_channels, width)
        self.convs = nn.ModuleList(ViewAttentionConv(width, width, pos_dim=2) for _ in range(2))

    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        x = self.embed(self.scales.standardized(inputs, hits.pos))
        edges = hits.nearest_in_view(8)
        for conv in self.convs:
            x = x + conv(x, edges, pos=hits.pos).relu()
        return x


@pyg_hep.register_head
class Flavour(Head):
    """Classifies an event by the mean of its hits' features."""

    name = "flavour"
    truth = "event_class"

    def __init__(self, config: Settings, width: int) -> None:
        super().__init__(config, width)
        self.output = nn.Linear(width, 3)

    def forward(self, outputs: HitOutputs) -> Tensor:
        return self.output(outputs.hits.event_mean(outputs.features))

    def loss(self, output: Tensor, truth: Tensor) -> Tensor:
        return cross_entropy(output, truth)


@pyg_hep.register_loss
class ChargeWeighted(Loss):
    """Makes mistakes cost more on hits with much charge."""

    name = "charge_weighted"

    def __call__(self, outputs: HitOutputs, label: Tensor, prong: Tensor) -> Tensor:
        errors = cross_entropy(outputs.class_logits, label, ignore_index=-1, reduction="none")
        return (errors * outputs.value.log1p()).sum()


if __name__ == "__main__":
    events = pyg_hep.open_dataset(pyg_hep.sample_path("argon"))
    design = {"neighbours": {}, "heads": {"flavour": {}}, "prongs": "embedding"}
    training: dict = {"losses": {"charge_weighted": {}}}
    config = RunConfig.model_validate({"segmenter": design, "training": training})
    pyg_hep.train_model(config, events[:18], "own_output/run", steps=60, resume=True)
    found = pyg_hep.predict(events[18:], "own_output/predictions.h5", "own_output/run")
    scores = pyg_hep.evaluate(events[18:], found)
    print({name: scores[name] for name in ("class_accuracy", "head_flavour_accuracy")})
