"""The first stage of `Layered`: each layer's hits and energy, drawn from front to back.

These are counts, often zero, which diffusion blurs. A recurrent network gives each its exact
discrete distribution, and runs once where the second stage runs at every step.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyg_hep import ops
from pyg_hep.errors import InputError
from pyg_hep.geometry import Grid
from pyg_hep.loops import for_each
from pyg_hep.models.generation.cells import Cells
from pyg_hep.nn import DiffusionHead

__all__ = ["LayerProfile", "Profile"]

_HIT_CHANNELS = 3
_HISTORY_CHANNELS = _HIT_CHANNELS + 4


class Profile(NamedTuple):
    """The longitudinal profile of each shower. Both fields are (showers, layers)."""

    hits: Tensor
    excess: Tensor
    """The hits' summed energy above threshold, in units of the threshold."""

    @classmethod
    def of(cls, cells: Cells, showers: int, grid: Grid) -> Profile:
        """Sum cells by layer."""
        excess = (cells.energy / grid.threshold - 1).clamp(min=0)
        return cls(cells.hits_by_layer(showers, grid), cells.sum_by_layer(excess, showers, grid))

    @property
    def level(self) -> Tensor:
        """The excess on a scale that is linear at threshold, and logarithmic above it."""
        return (4 * self.excess).asinh()


class _State(NamedTuple):
    """What drawing carries from one layer to the next."""

    previous_hits: Tensor
    previous_excess: Tensor
    hits: Tensor
    """The profile so far, with zeros in the layers to come."""
    excess: Tensor
    lstm_hidden: Tensor
    lstm_cell: Tensor


class LayerProfile(nn.Module):
    """An LSTM over layers, with one categorical draw for the hits and one for the energy.

    Args:
        layer_channels: The width of `layer_features`, which describe the particle in each layer.
        width: The width of the LSTM.
        max_hits: The most hits in one layer.
        bins: The number of equal bins in `Profile.level`.
    """

    max_level: Tensor
    mean_response: Tensor

    def __init__(self, layer_channels: int, width: int, max_hits: int, bins: int) -> None:
        super().__init__()
        self.max_hits = max_hits
        self.bins = bins
        self.embed = nn.Linear(layer_channels + _HISTORY_CHANNELS, width // 2)
        self.memory = nn.LSTM(width // 2, width, batch_first=True)
        self.hits_head = DiffusionHead(width, max_hits + 1)
        self.embed_hits = nn.Linear(_HIT_CHANNELS, width)
        self.energy_head = DiffusionHead(width, bins)
        self.register_buffer("max_level", torch.ones(()))
        self.register_buffer("mean_response", torch.ones(()))

    def fit(self, profile: Profile, momentum: Tensor) -> None:
        """Measure the range of the energy bins, and the energy seen per GeV."""
        self._require_room(profile)
        self.max_level.copy_(profile.level.max() + 0.5)
        self.mean_response.copy_(((profile.hits + profile.excess).sum(dim=1) / momentum).mean())

    def loss(self, profile: Profile, layer_features: Tensor, momentum: Tensor) -> Tensor:
        """The cross-entropy per layer of its hits and its energy, given the true layers before."""
        self._require_room(profile)
        previous = Profile(*(functional.pad(column, (1, -1)) for column in profile))
        so_far = Profile(*(column.cumsum(dim=1) for column in previous))
        hidden, _ = self.memory(self._inputs(previous, so_far, layer_features, momentum))
        hidden = hidden.flatten(0, 1)
        hits = profile.hits.flatten()
        hits_loss = functional.cross_entropy(self.hits_head(hidden), hits, reduction="sum")

        is_hit = hits > 0
        level = profile.level.flatten()[is_hit]
        energy_bin = (level / self.max_level * self.bins).long().clamp(max=self.bins - 1)
        energy_logits = self._energy_logits(hidden[is_hit], hits[is_hit])
        energy_loss = functional.cross_entropy(energy_logits, energy_bin, reduction="sum")
        return (hits_loss + energy_loss) / len(hits)

    def sample(self, layer_features: Tensor, momentum: Tensor, uniform: Tensor) -> Profile:
        """Draw profiles, from three numbers in [0, 1) for each shower and layer."""
        lstm_weights = [
            getattr(self.memory, f"{name}_l0")
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]

        def draw_layer(
            features: Tensor, numbers: Tensor, is_this_layer: Tensor, *carried: Tensor
        ) -> tuple[Tensor, ...]:
            state = _State(*carried)
            previous = Profile(state.previous_hits, state.previous_excess)
            so_far = Profile(state.hits.sum(1, keepdim=True), state.excess.sum(1, keepdim=True))
            inputs = self._inputs(previous, so_far, features.unsqueeze(1), momentum)[:, 0]
            memory = [state.lstm_hidden, state.lstm_cell]
            hidden, lstm_cell = torch.lstm_cell(inputs, memory, *lstm_weights)

            hits = ops.choose(self.hits_head(hidden), numbers[:, :1])
            energy_bin = ops.choose(self._energy_logits(hidden, hits), numbers[:, 1:2])
            level = (energy_bin + numbers[:, 2]) / self.bins * self.max_level
            excess = level.sinh() / 4 * (hits > 0)
            drawn = Profile(hits.unsqueeze(1), excess.unsqueeze(1))
            return _State(
                previous_hits=drawn.hits,
                previous_excess=drawn.excess,
                hits=state.hits + drawn.hits * is_this_layer,
                excess=state.excess + drawn.excess * is_this_layer,
                lstm_hidden=hidden,
                lstm_cell=lstm_cell,
            )

        showers, layers = layer_features.shape[:2]
        one_layer = momentum.new_zeros(showers, 1)
        all_layers = momentum.new_zeros(showers, layers)
        blank = momentum.new_zeros(showers, self.memory.hidden_size)
        start = _State(one_layer.long(), one_layer, all_layers.long(), all_layers, blank, blank)
        by_layer = (
            layer_features.transpose(0, 1),
            uniform.transpose(0, 1),
            torch.eye(layers, device=momentum.device).long(),
        )
        end = _State(*for_each(by_layer, draw_layer, *start))
        return Profile(end.hits, end.excess)

    def _inputs(
        self, previous: Profile, so_far: Profile, layer_features: Tensor, momentum: Tensor
    ) -> Tensor:
        """The LSTM's input for each layer, from the layer before it and the sum of all before."""
        typical_energy = self.mean_response * momentum.unsqueeze(1)
        energy_share = (so_far.hits + so_far.excess) / typical_energy
        history = [
            previous.level / 2 - 1,
            so_far.hits.log1p() / 2 - 1,
            so_far.level / 3 - 1,
            3 * energy_share.asinh() - 1,
        ]
        inputs = [layer_features, _hit_features(previous.hits), torch.stack(history, dim=2)]
        return functional.gelu(self.embed(torch.cat(inputs, dim=2)))

    def _energy_logits(self, hidden: Tensor, hits: Tensor) -> Tensor:
        return self.energy_head(hidden + self.embed_hits(_hit_features(hits)))

    def _require_room(self, profile: Profile) -> None:
        most = int(profile.hits.max())
        if most > self.max_hits:
            raise InputError(
                f"a shower has {most} hits in one layer, but the model allows {self.max_hits}; "
                f"raise generator.layered.max_layer_hits"
            )


def _hit_features(hits: Tensor) -> Tensor:
    return torch.stack([hits.float().log1p() - 1, (hits == 0).float(), (hits == 1).float()], dim=-1)
