"""The network that gives the four distributions of a shower's next cell.

One hidden vector passes through four stages: the advance, x, y and the energy. Each stage adds to
it what the stage before has drawn, and gives the logits of its own draw.

The stages for x and y give no logit to each cell directly, which would tie the network to one
position on the grid. They give *terms*: one for each class of `hit_codes`, and one for each bin of
the offset from the shower's axis. A candidate's logit is the sum of three of them, for the latest
hit on it, the latest hit beside it, and its offset.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cell_by_cell.advances import IMPOSSIBLE, SAME_LAYER, advance_prior
from pyg_hep.models.generation.cell_by_cell.hit_codes import CLASSES, CODES, TAKEN_CLASSES
from pyg_hep.models.generation.cell_by_cell.hit_map import MARGIN, PATCH_CHANNELS, HitMap
from pyg_hep.models.generation.cell_by_cell.recent_cells import Parent, RecentCells
from pyg_hep.models.generation.cell_by_cell.running_totals import (
    COUNT_CHANNELS,
    DECAYS,
    RunningTotals,
    Totals,
)
from pyg_hep.models.generation.cell_by_cell.shower_axis import AXIS_CHANNELS
from pyg_hep.models.generation.cell_by_cell.track_attention import Keys, TrackAttention
from pyg_hep.models.generation.offset_bins import OffsetBins
from pyg_hep.translatable import translatable

__all__ = ["Candidates", "CellNetwork", "ChosenCell", "measurements", "sum_of_rows"]

_LARGEST_EXPONENT = 14.0
_LEAST_SUM = 0.1
_UNSUMMED_CHANNELS = 8  # the part of a cell's description that only the next cell sees


class Candidates(NamedTuple):
    """The n columns that x may choose, or the n cells that y may, for each of N draws."""

    codes: Tensor
    """The codes of the latest hits on them, and then of those beside them, (N, 2n)."""
    offset_term: Tensor
    """Which term each one's offset from the axis takes, (N, n)."""
    prior: Tensor
    """A logit that falls with the distance from the axis, (N, n)."""

    def logits(self, terms: Tensor, class_of_code: Tensor) -> Tensor:
        """Each candidate's prior, plus its three terms."""
        return ops.summed_terms(terms, self.offset_term, self.codes, class_of_code).add_(self.prior)


class ChosenCell(NamedTuple):
    """What is known of a cell once x and y are drawn."""

    old_code: Tensor
    """The code of the latest earlier hit at its (x, y), (N, 1)."""
    hidden: Tensor
    """What it adds to the energy stage."""
    description: Tensor
    """What it adds to the cell's description."""


class _Table(nn.Embedding):
    """A learned row for each index, added to a fixed one."""

    fixed: Tensor

    def __init__(self, fixed: Tensor, spread: float = 0.0) -> None:
        super().__init__(len(fixed), fixed.size(1), _weight=spread * torch.randn(fixed.shape))
        self.register_buffer("fixed", fixed, persistent=False)

    def forward(self, index: Tensor) -> Tensor:
        return (self.weight + self.fixed).index_select(0, index)


class _Stage(nn.Module):
    """Adds `relu(W inputs + known)` to the hidden vector, and maps the sum to its outputs."""

    def __init__(self, in_channels: int, width: int, outputs: int) -> None:
        super().__init__()
        self.mix = nn.Linear(in_channels, width, bias=False)
        self.output = nn.Linear(width, outputs, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(
        self, hidden: Tensor, inputs: Tensor, known: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden = hidden + torch.addmm(known, inputs, self.mix.weight.T).relu_()
        return hidden, torch.addmm(bias, hidden, self.output.weight.T)


class CellNetwork(nn.Module):
    """The four stages. An attribute `of_something` holds a learned row for each value of it.

    Args:
        grid: The calorimeter.
        width: The length of the hidden vector.
        summed_channels: How many numbers of a cell's description enter the running sums.
        energy_bins: The classes of the energy stage.
        recent_cells: How many cells are remembered for their tracks.
        condition_channels: The numbers that describe a particle.
    """

    x_offset_terms: Tensor
    y_offset_terms: Tensor
    """The term of each candidate's offset, with a row for each cell that the axis may cross."""
    x_mask: Tensor
    y_mask: Tensor
    distance: Tensor
    first_rows: Tensor
    layers_moved: Tensor
    """By each advance."""

    def __init__(
        self,
        grid: Grid,
        width: int,
        summed_channels: int,
        energy_bins: int,
        recent_cells: int,
        condition_channels: int,
    ) -> None:
        super().__init__()
        nx, ny, layers = grid.shape
        self.width = width
        self.summed_channels = summed_channels
        self.description_channels = summed_channels + _UNSUMMED_CHANNELS
        self.energy_bins = energy_bins
        self.hit_map = HitMap(nx, ny, layers, energy_bins)
        self.running_totals = RunningTotals(layers)
        terms = self._add_candidate_tables(nx, ny)

        past_channels = len(DECAYS) * summed_channels + COUNT_CHANNELS + self.description_channels
        advances = layers + 2
        self.axis_channels = condition_channels + AXIS_CHANNELS
        self.embed = nn.Linear(past_channels + self.axis_channels, width)
        self.layer_stage = _Stage(width, width, advances)
        self.of_layer = _learned_rows(layers + 1, width)
        self.layer_bias = _Table(advance_prior(layers))
        layers_moved = (torch.arange(advances) - SAME_LAYER).clamp(min=0)
        self.register_buffer("layers_moved", layers_moved, persistent=False)

        self.recent_cells = RecentCells(recent_cells, layers) if recent_cells else None
        self.attention = TrackAttention(width) if recent_cells else None
        place_channels = PATCH_CHANNELS + self.axis_channels
        self.x_stage = _Stage(width + place_channels, width, terms)
        self.of_advance = _learned_rows(advances, width)

        self.y_stage = _Stage(width, width, terms)
        self.of_x = _learned_rows(terms, width)

        self.energy_stage = _Stage(width, width, energy_bins)
        self.of_ceiling = _learned_rows(energy_bins + 1, width)
        is_above_ceiling = torch.ones(energy_bins + 1, energy_bins).triu(1)
        self.energy_bias = _Table(IMPOSSIBLE * is_above_ceiling)

        # One table has the rows for a chosen cell's two codes, its x offset and its y offset.
        self.of_place = _learned_rows(CODES + 2 * terms, width + self.description_channels)
        first_rows = torch.tensor([0, 0, CODES, CODES + terms])
        self.register_buffer("first_rows", first_rows, persistent=False)
        self.of_energy = _learned_rows(energy_bins, self.description_channels)
        self.describe = nn.Linear(3, self.description_channels, bias=False)
        self._start_sums_as_powers_of_energy()

    def _add_candidate_tables(self, nx: int, ny: int) -> int:
        """Returns the number of terms: the classes, the offset bins, and one for the margin."""
        cell = torch.arange(self.hit_map.side)
        offset = cell - cell.unsqueeze(1)
        offset_bins = OffsetBins(self.hit_map.side)
        margin_term = CLASSES + offset_bins.count
        terms = margin_term + 1
        for name, cells in ("x", nx), ("y", ny):
            offset_terms = CLASSES + offset_bins.bin_of(offset)
            offset_terms[:, :MARGIN] = margin_term
            offset_terms[:, MARGIN + cells :] = margin_term
            mask = torch.zeros(terms)
            mask[margin_term] = 100 * IMPOSSIBLE  # in a full column, even a taken cell is better
            self.register_buffer(f"{name}_offset_terms", offset_terms, persistent=False)
            self.register_buffer(f"{name}_mask", mask, persistent=False)
        self.y_mask[TAKEN_CLASSES] = IMPOSSIBLE
        self.x_bias = nn.Parameter(torch.zeros(terms))
        self.y_bias = nn.Parameter(torch.zeros(terms))
        # Far offsets share their bins, so the fall within a bin needs a prior of its own.
        self.register_buffer("distance", offset.abs(), persistent=False)
        self.of_distance = nn.Parameter(-1.5 * cell.square().log1p())
        return terms

    @torch.no_grad()
    def _start_sums_as_powers_of_energy(self) -> None:
        """The powers run from 0, which counts hits, to 1, which adds up their energy."""
        summed = self.summed_channels
        self.describe.weight.mul_(0.3)
        self.describe.weight[:summed, 0] = torch.linspace(0, 1, summed)
        self.of_place.weight[:, self.width : self.width + summed : 2] = 0
        self.of_energy.weight[:, :summed] = 0

    def keys(self, recent: Tensor) -> Keys | None:
        """Of the recent cells, if the network remembers any."""
        return self.attention.keys(recent) if self.attention else None

    def advance_logits(
        self,
        totals: Totals,
        description: Tensor,
        axis_features: Tensor,
        layer: Tensor,
        keys: Keys | None,
    ) -> tuple[Tensor, Tensor]:
        """The first hidden vector, and the logits of the advance.

        Args:
            totals: The shower's totals after the previous cell.
            description: That cell's description.
            axis_features: The shower's axis in that cell's layer.
            layer: That cell's layer.
            keys: Of the recent cells, if the network remembers any.
        """
        log_sums = (totals.sums + _LEAST_SUM).log_().mul_(0.4).flatten(1)
        inputs = torch.cat([log_sums, totals.counts.sqrt(), description, axis_features], dim=1)
        hidden = self.embed(inputs)
        if self.attention and keys:
            hidden = hidden + self.attention.of_all(keys)
        hidden = hidden.relu_()
        return self.layer_stage(hidden, hidden, self.of_layer(layer), self.layer_bias(layer))

    def x_candidates(self, row_of_columns: Tensor, stamp: Tensor, axis_x: Tensor) -> Candidates:
        """The columns, from the last row of each hit map."""
        return self._candidates(row_of_columns, stamp, self.x_offset_terms, axis_x)

    def x_logits(
        self,
        hidden: Tensor,
        advance: Tensor,
        axis_features: Tensor,
        patch_codes: Tensor,
        columns: Candidates,
        keys: Keys | None,
    ) -> tuple[Tensor, Tensor]:
        """The next hidden vector, and the logits of x, in the layer that `advance` led to."""
        inputs = torch.cat([hidden, self.hit_map.patch_image(patch_codes), axis_features], dim=1)
        known = self.of_advance(advance)
        hidden, terms = self.x_stage(hidden, inputs, known, self.x_bias + self.x_mask)
        logits = columns.logits(terms, self.hit_map.column_classes)
        if self.attention and keys:
            logits = self.attention.added_to_columns(logits, hidden, keys)
        return hidden, logits

    def y_candidates(self, row_of_x: Tensor, stamp: Tensor, axis_y: Tensor) -> Candidates:
        """The cells of the chosen column, from its row of each hit map."""
        return self._candidates(row_of_x, stamp, self.y_offset_terms, axis_y)

    def y_logits(
        self, hidden: Tensor, x: Tensor, x_term: Tensor, cells: Candidates, keys: Keys | None
    ) -> tuple[Tensor, Tensor]:
        """The next hidden vector, and the logits of y, in the column `x` at the offset `x_term`."""
        known = self.of_x(x_term[:, 0])
        hidden, terms = self.y_stage(hidden, hidden, known, self.y_bias + self.y_mask)
        logits = cells.logits(terms, self.hit_map.cell_classes)
        if self.attention and keys:
            logits = self.attention.added_to_cells(logits, hidden, keys, x)
        return hidden, logits

    def chosen_cell(self, x_term: Tensor, cells: Candidates, y: Tensor) -> ChosenCell:
        """The cell at `y` (N, 1) among the candidates."""
        old_code = cells.codes.gather(1, y).long()
        code_beside = cells.codes.gather(1, y + self.hit_map.side)
        y_term = cells.offset_term.gather(1, y)
        facts = torch.cat([old_code, code_beside.long(), x_term, y_term], dim=1)
        known = sum_of_rows(self.of_place.weight, facts + self.first_rows)
        return ChosenCell(old_code, *known.split([self.width, self.description_channels], dim=1))

    def energy_logits(
        self,
        hidden: Tensor,
        chosen: ChosenCell,
        advance: Tensor,
        previous_bin: Tensor,
        parent: Parent | None,
    ) -> Tensor:
        """The logits of the energy bin. Within a layer, it cannot exceed the previous cell's."""
        ceiling = previous_bin.where(advance == SAME_LAYER, self.energy_bins)
        known = chosen.hidden + self.of_ceiling(ceiling)
        if self.attention and parent is not None:
            known = known + self.attention.of_parent(parent.row)
        _, logits = self.energy_stage(hidden, hidden, known, self.energy_bias(ceiling))
        return logits

    def description(self, chosen: ChosenCell, energy_bin: Tensor, measured: Tensor) -> Tensor:
        """A learned vector for a finished cell, which is how later cells see it."""
        looked_up = chosen.description + self.of_energy(energy_bin)
        return torch.addmm(looked_up, measured, self.describe.weight.T)

    def added_sums(self, description: Tensor) -> Tensor:
        """What each cell adds to the running sums."""
        return description[:, : self.summed_channels].clamp(max=_LARGEST_EXPONENT).exp()

    def _candidates(
        self, row: Tensor, stamp: Tensor, offset_terms: Tensor, axis_cell: Tensor
    ) -> Candidates:
        priors = ops.look_up(self.of_distance, self.distance)
        return Candidates(
            codes=self.hit_map.read_rows(row, stamp),
            offset_term=offset_terms.index_select(0, axis_cell),
            prior=priors.index_select(0, axis_cell),
        )


def measurements(log_energy: Tensor, axis_offset: Tensor) -> Tensor:
    """The real numbers that the network is told of a finished cell, (N, 3)."""
    return torch.cat([log_energy, axis_offset.clamp(-3, 3)], dim=1)


@translatable
def sum_of_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows].sum(dim=1)`, for `rows` (N, K)."""
    return nn.functional.embedding_bag(rows, table, mode="sum")


def _learned_rows(rows: int, channels: int) -> _Table:
    return _Table(torch.zeros(rows, channels), spread=0.2)
