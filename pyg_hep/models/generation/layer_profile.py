"""The first stage of `Layered`: each layer's hits and energy, drawn from front to back.

These are counts, often zero, which diffusion blurs. A recurrent network gives each its exact
discrete distribution, and runs once where the second stage runs at every step.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import scatter

from pyg_hep import ops
from pyg_hep.errors import InputError
from pyg_hep.geometry import Grid
from pyg_hep.loops import for_each
from pyg_hep.models.generation.config import LayeredConfig
from pyg_hep.models.generation.showers import Cells
from pyg_hep.nn import DiffusionHead

__all__ = ["LayerProfile", "Profile"]

_HISTORY_CHANNELS = 7


class Profile(NamedTuple):
    """For each (shower, layer): its hits, and their energy above threshold, in thresholds."""

    hits: Tensor
    excess: Tensor

    @classmethod
    def of(cls, cells: Cells, showers: int, grid: Grid) -> "Profile":
        """Sum cells by layer."""
        layers = grid.shape[2]
        slot = cells.shower * layers + cells.cell[:, 2]
        excess = (cells.energy / grid.threshold - 1).clamp(min=0)
        return cls(
            slot.bincount(minlength=showers * layers).view(showers, layers),
            scatter(excess, slot, dim_size=showers * layers).view(showers, layers),
        )

    @property
    def level(self) -> Tensor:
        """The excess on a scale that is linear at threshold, and logarithmic above it."""
        return (4 * self.excess).asinh()


class LayerProfile(nn.Module):
    """An LSTM over layers, with one categorical draw for the hits and one for the energy."""

    max_level: Tensor
    mean_response: Tensor

    def __init__(self, config: LayeredConfig, grid: Grid, place_channels: int) -> None:
        super().__init__()
        width, self.bins = config.layer_width, config.energy_bins
        self.max_hits = min(config.max_layer_hits, grid.shape[0] * grid.shape[1])
        self.embed = nn.Linear(place_channels + _HISTORY_CHANNELS, width // 2)
        self.memory = nn.LSTM(width // 2, width, batch_first=True)
        self.hits_head = DiffusionHead(width, self.max_hits + 1)
        self.embed_hits = nn.Linear(3, width)
        self.energy_head = DiffusionHead(width, self.bins)
        self.register_buffer("max_level", torch.ones(()))
        self.register_buffer("mean_response", torch.ones(()))

    def fit(self, profile: Profile, momentum: Tensor) -> None:
        """Measure the range of the energy bins, and the energy seen per GeV."""
        self._require_room(profile)
        self.max_level.copy_(profile.level.max() + 0.5)
        self.mean_response.copy_(((profile.hits + profile.excess).sum(dim=1) / momentum).mean())

    def loss(self, profile: Profile, place: Tensor, momentum: Tensor) -> Tensor:
        """Cross-entropy a layer. `place` (B, layers, C) describes the particle in each layer."""
        self._require_room(profile)
        before = Profile(*(functional.pad(column, (1, -1)) for column in profile))
        so_far = Profile(*(column.cumsum(dim=1) for column in before))
        hidden, _ = self.memory(self._inputs(before, so_far, place, momentum))
        hidden, hits, level = hidden.flatten(0, 1), profile.hits.flatten(), profile.level.flatten()
        total = functional.cross_entropy(self.hits_head(hidden), hits, reduction="sum")
        lit = hits > 0
        bins = (level[lit] / self.max_level * self.bins).long().clamp(max=self.bins - 1)
        logits = self._energy_logits(hidden[lit], hits[lit])
        return (total + functional.cross_entropy(logits, bins, reduction="sum")) / len(hits)

    def sample(self, place: Tensor, momentum: Tensor, uniform: Tensor) -> Profile:
        """Draw profiles, from three numbers in [0, 1) for each shower and layer."""
        weights = [
            getattr(self.memory, f"{name}_l0")
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]

        def step(here: Tensor, draws: Tensor, column: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
            last, drawn, memory = Profile(*state[:2]), Profile(*state[2:4]), list(state[4:])
            so_far = Profile(*(each.sum(dim=1, keepdim=True) for each in drawn))
            inputs = self._inputs(last, so_far, here.unsqueeze(1), momentum)[:, 0]
            hidden, cell = torch.lstm_cell(inputs, memory, *weights)
            hits = ops.choose(self.hits_head(hidden), draws[:, :1])
            bins = ops.choose(self._energy_logits(hidden, hits), draws[:, 1:2]) + draws[:, 2]
            excess = (bins / self.bins * self.max_level).sinh() / 4 * (hits > 0)
            last = Profile(hits.unsqueeze(1), excess.unsqueeze(1))
            return (
                *last,
                drawn.hits + last.hits * column,
                drawn.excess + last.excess * column,
                hidden,
                cell,
            )

        showers, layers = place.shape[:2]
        one, every, memory = (
            momentum.new_zeros(showers, n) for n in (1, layers, self.memory.hidden_size)
        )
        columns = (
            place.transpose(0, 1),
            uniform.transpose(0, 1),
            torch.eye(layers, device=place.device).long(),
        )
        return Profile(
            *for_each(columns, step, one.long(), one, every.long(), every, memory, memory)[2:4]
        )

    def _inputs(self, last: Profile, so_far: Profile, place: Tensor, momentum: Tensor) -> Tensor:
        spent = (so_far.hits + so_far.excess) / (self.mean_response * momentum.unsqueeze(1))
        totals = [so_far.hits.log1p() / 2 - 1, so_far.level / 3 - 1, 3 * spent.asinh() - 1]
        history = torch.stack([last.level / 2 - 1, *totals], dim=2)
        inputs = torch.cat([place, _describe_hits(last.hits), history], dim=2)
        return functional.gelu(self.embed(inputs))

    def _energy_logits(self, hidden: Tensor, hits: Tensor) -> Tensor:
        return self.energy_head(hidden + self.embed_hits(_describe_hits(hits)))

    def _require_room(self, profile: Profile) -> None:
        if (most := int(profile.hits.max())) > self.max_hits:
            raise InputError(
                f"a shower has {most} hits in one layer, but the model allows {self.max_hits}; "
                f"raise generator.layered.max_layer_hits"
            )


def _describe_hits(hits: Tensor) -> Tensor:
    return torch.stack([hits.float().log1p() - 1, (hits == 0).float(), (hits == 1).float()], dim=-1)
