"""The settings of `DeepSetsScoreNet`, which two designs share."""

from typing import Self

from pydantic import PositiveInt, model_validator

from pyg_hep.settings import Settings, require_multiple

__all__ = ["ScoreNetConfig"]


class ScoreNetConfig(Settings):
    """The size of the network that denoises a shower's points. The defaults are the paper's."""

    width: PositiveInt = 64
    blocks: PositiveInt = 8
    heads: PositiveInt = 1
    expansion: PositiveInt = 4

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        require_multiple(self.width, 2 * self.heads, "width", "2 * heads")
        return self
