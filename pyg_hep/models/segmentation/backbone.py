"""What a segmenter asks of its backbone, the network that gives each hit its features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from pyg_hep.models.segmentation.normalization import Normalization
from pyg_hep.models.segmentation.outputs import Reconstruction
from pyg_hep.models.segmentation.points import Points
from pyg_hep.registry import Registry
from pyg_hep.settings import Settings

__all__ = ["BACKBONES", "Backbone", "register_backbone"]


class Backbone(nn.Module, ABC):
    """A subclass sets `name` and `out_channels`, and defines `forward`. The rest has defaults.

    Args:
        config: Its section of the config, as a `Config`.
        views: The names of the detector's views.
        scales: The usual sizes of the training data.
    """

    name: ClassVar[str]
    """The key of its section under `segmenter`."""
    Config: ClassVar[type[Settings]] = Settings
    """Its settings and their defaults. A saved model stores all of them."""
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """The values that `sweep` tries for each setting, unless the config says otherwise."""
    default_training: ClassVar[str] = "hpst"
    """The bundled config that trains it when `train_model` is given only a model."""
    sees_only_offsets: ClassVar[bool] = False
    """Whether its features are the same wherever an event lies, so that any map suits it."""
    sees_whole_events: ClassVar[bool] = True
    """False if `reconstruct` cuts events into parts. It can then have no head for events."""
    traceable: ClassVar[bool] = True
    """Whether `forward` can be recorded as one graph, which runs without Python."""

    out_channels: int
    """The number of features that it gives each hit."""
    fragment_size: tuple[float, float] = (3.0, 3.0)
    """The side, in pixels, of the smallest groups of hits that are linked into prongs."""

    def __init__(self, config: Any, views: Sequence[str], scales: Normalization) -> None:
        super().__init__()
        self.config = config
        self.views = tuple(views)
        self.scales = scales

    @classmethod
    def fitted_config(cls, config: Any, mean_hits: float) -> Any:
        """The config of a new model, completed for events with this many hits on average."""
        return config

    @abstractmethod
    def forward(self, inputs: Tensor, hits: Points) -> Tensor:
        """Features (N, out_channels), from each hit's raw value and further features (N, 1 + F)."""

    def input_weights(self) -> list[Tensor]:
        """The matrices whose last columns read the hits' further features, one column each.

        Fine-tuning on other features keeps what it can of these, and draws any other one anew.
        """
        return []

    def reconstruct(self, hits: Points, run: Callable[[Points], Reconstruction]) -> Reconstruction:
        """Call the whole segmenter, `run`. A subclass may first regroup the hits into events."""
        return run(hits)


BACKBONES = Registry[Backbone]("backbone", Backbone, "pyg_hep.backbones")


def register_backbone[Subclass: type[Backbone]](backbone: Subclass) -> Subclass:
    """Let configs and model files name a subclass of `Backbone`.

    A package can instead list it, by its name, under the entry point `pyg_hep.backbones`.
    """
    BACKBONES.register(backbone)
    return backbone
