"""All that a run needs to go on, in one file that is also a model."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor

from pyg_hep.errors import InputError
from pyg_hep.models import Model
from pyg_hep.pretrained.model_file import load_with_training, save_with_training
from pyg_hep.train.monitor import History
from pyg_hep.train.schedule import Position

__all__ = ["Checkpoint"]

FORMAT_VERSION = 1


@dataclass
class Checkpoint:
    """The state of a run. Random numbers need none, since each step draws its own from the seed."""

    model: Model
    position: Position = field(default_factory=Position)
    history: History = field(default_factory=History)
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    """What `optimizer_state` gives."""

    def save(self, path: Path) -> None:
        """Replace the file atomically."""
        state = {
            "format_version": FORMAT_VERSION,
            "position": asdict(self.position),
            "history": asdict(self.history),
        }
        save_with_training(self.model, path, self.optimizer, json.dumps(state))

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        """Read a file that `save` wrote."""
        model, optimizer, text = load_with_training(path)
        try:
            state = json.loads(text)
            version = state["format_version"]
            if version == FORMAT_VERSION:
                position = Position(**state["position"])
                history = History(**state["history"])
                return cls(model, position, history, optimizer)
        except KeyError, TypeError, ValueError:
            raise InputError(f"{path}: is a model, but not a checkpoint") from None
        raise InputError(f"{path}: has checkpoint version {version}; upgrade pyg_hep")
