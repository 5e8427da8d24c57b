"""The network that gives the four distributions of a shower's next cell.

Each stage adds to one hidden vector what the stage before it drew.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.cell_by_cell.line import LINE_CHANNELS
from pyg_hep.models.generation.cell_by_cell.marks import (
    CLASSES,
    CODES,
    MARGIN,
    PATCH_CHANNELS,
    TAKEN,
    Marks,
)
from pyg_hep.models.generation.cell_by_cell.totals import DECAYS, TALLY_CHANNELS, Totals
from pyg_hep.models.generation.config import CellByCellConfig
from pyg_hep.models.generation.lattice import Lattice

__all__ = ["Candidates", "CellNetwork", "Place"]

_IMPOSSIBLE, _LARGEST_EXPONENT, _LEAST_SUM = -1e4, 14.0, 0.1


class Candidates(NamedTuple):
    """The n cells along one axis: the codes on and beside them (N, 2n), their sites and prior."""

    codes: Tensor
    sites: Tensor
    prior: Tensor

    def logits(self, terms: Tensor, classes: Tensor) -> Tensor:
        """Each cell's prior, plus the terms of its site and of its codes' `classes`."""
        return ops.summed_terms(terms, self.sites, self.codes, classes).add_(self.prior)


class Place(NamedTuple):
    """A chosen cell's own code, and its shares of the hidden vector and of its description."""

    code: Tensor
    hidden: Tensor
    description: Tensor


class _Table(nn.Embedding):
    """A learned row for each index, added to a fixed one."""

    fixed: Tensor

    def __init__(self, fixed: Tensor, spread: float = 0.0) -> None:
        super().__init__(len(fixed), fixed.size(1), _weight=spread * torch.randn(fixed.shape))
        self.register_buffer("fixed", fixed, persistent=False)

    def forward(self, index: Tensor) -> Tensor:
        return (self.weight + self.fixed).index_select(0, index)


class _Stage(nn.Module):
    """`hidden + relu(W inputs + known)`, and logits from that."""

    def __init__(self, in_channels: int, width: int, outputs: int) -> None:
        super().__init__()
        self.mix = nn.Linear(in_channels, width, False)
        self.output = nn.Linear(width, outputs, False)
        nn.init.zeros_(self.output.weight)

    def forward(
        self, hidden: Tensor, inputs: Tensor, known: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden = hidden + torch.addmm(known, inputs, self.mix.weight.T).relu_()
        return hidden, torch.addmm(bias, hidden, self.output.weight.T)


class CellNetwork(nn.Module):
    """Layers count from 1, and a shower starts in layer 0."""

    x_sites: Tensor
    y_sites: Tensor
    x_mask: Tensor
    y_mask: Tensor
    shifts: Tensor
    distance: Tensor

    def __init__(self, config: CellByCellConfig, grid: Grid) -> None:
        super().__init__()
        (nx, ny, layers), width, bins = grid.shape, config.width, config.energy_bins
        self.marks, self.summed = Marks(nx, ny, bins), config.summed_channels
        self.totals, self.energy_bins = Totals(layers), bins
        lattice, cell = Lattice(self.marks.side), torch.arange(self.marks.side)
        # A candidate's logit has a term for each of its codes' classes, and one for its site, which
        # is its offset from the line. The last site is for the margin.
        terms, described = CLASSES + len(lattice.first) + 1, config.summed_channels + 8
        for axis, cells in ("x", nx), ("y", ny):
            sites, mask = CLASSES + lattice.site(cell - cell[:, None]), torch.zeros(terms)
            sites[:, :MARGIN] = sites[:, MARGIN + cells :] = terms - 1
            mask[-1] = 100 * _IMPOSSIBLE  # in a full column, even a taken cell is better
            self.register_buffer(f"{axis}_sites", sites, persistent=False)
            self.register_buffer(f"{axis}_mask", mask, persistent=False)
        self.y_mask[TAKEN] = _IMPOSSIBLE
        self.x_bias, self.y_bias = (nn.Parameter(torch.zeros(terms)) for _ in "xy")
        # Far offsets share their sites, so the fall within a site needs a term of its own.
        self.register_buffer("distance", (cell - cell[:, None]).abs(), persistent=False)
        self.of_distance = nn.Parameter(-1.5 * cell.square().log1p())

        def table(rows: int, channels: int = width) -> _Table:
            return _Table(torch.zeros(rows, channels), 0.2)

        self.past_widths = len(DECAYS) * self.summed, TALLY_CHANNELS, described
        self.embed = nn.Linear(sum(self.past_widths) + LINE_CHANNELS, width)
        self.layer_stage, self.of_layer = _Stage(width, width, layers + 2), table(layers + 1)
        self.layer_bias = _Table(_layer_prior(layers))
        self.x_stage = _Stage(width + PATCH_CHANNELS + LINE_CHANNELS, width, terms)
        self.of_advance = table(layers + 2)
        self.y_stage, self.of_x = _Stage(width, width, terms), table(terms)
        self.energy_stage, self.of_ceiling = _Stage(width, width, bins), table(bins + 1)
        self.energy_bias = _Table(_IMPOSSIBLE * torch.ones(bins + 1, bins).triu(1))
        # What is known of the chosen place serves the energy stage, and then describes the cell.
        self.widths = [width, described]
        self.of_place = table(CODES + 2 * terms, width + described)
        self.of_energy, self.describe = table(bins, described), nn.Linear(3, described, bias=False)
        with torch.no_grad():  # the sums start as powers of the energy, from counts to totals
            self.describe.weight.mul_(0.3)[: self.summed, 0] = torch.linspace(0, 1, self.summed)
            self.of_place.weight[:, width : width + self.summed : 2] = 0
            self.of_energy.weight[:, : self.summed] = 0
        self.register_buffer("shifts", torch.tensor([0, 0, CODES, CODES + terms]), False)

    def layer_logits(
        self, sums: Tensor, tallies: Tensor, last: Tensor, place: Tensor, layer: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Class 0 ends the shower, and class n advances n - 1 layers.

        Args:
            sums: The running sums of `Totals`.
            tallies: Its tallies.
            last: The description of the last cell.
            place: The particle, as it crosses `layer`.
            layer: The last cell's.
        """
        past = (sums + _LEAST_SUM).log() * 0.4, tallies.sqrt(), last
        hidden = self.embed(torch.cat([*past, place], dim=1)).relu_()
        return self.layer_stage(hidden, hidden, self.of_layer(layer), self.layer_bias(layer))

    def x_logits(
        self, hidden: Tensor, advance: Tensor, place: Tensor, patch: Tensor, columns: Candidates
    ) -> tuple[Tensor, Tensor]:
        """`patch` holds the codes around the line, in the layer that `advance` led to."""
        pixels = nn.functional.embedding(patch.long(), self.marks.pixels).flatten(1)
        inputs = torch.cat([hidden, pixels, place], dim=1)
        hidden, terms = self.x_stage(
            hidden, inputs, self.of_advance(advance), self.x_bias + self.x_mask
        )
        return hidden, columns.logits(terms, self.marks.column_classes)

    def y_logits(self, hidden: Tensor, x_site: Tensor, cells: Candidates) -> tuple[Tensor, Tensor]:
        """`cells` are those of the chosen column."""
        hidden, terms = self.y_stage(
            hidden, hidden, self.of_x(x_site[:, 0]), self.y_bias + self.y_mask
        )
        return hidden, cells.logits(terms, self.marks.classes)

    def candidates(self, row: Tensor, clock: Tensor, sites: Tensor, line: Tensor) -> Candidates:
        """From a row of marks, `x_sites` or `y_sites`, and the line's cell on that axis."""
        by_line = (
            table.index_select(0, line)
            for table in (sites, ops.look_up(self.of_distance, self.distance))
        )
        return Candidates(self.marks.codes(row, clock, whole_row=True), *by_line)

    def chosen_place(self, x_site: Tensor, cells: Candidates, y: Tensor) -> Place:
        """What is known of a cell before its energy. `x_site` and `y` are columns, (N, 1)."""
        code, beside = cells.codes.gather(1, y), cells.codes.gather(1, y + self.marks.side)
        facts = torch.cat([code.long(), beside.long(), x_site, cells.sites.gather(1, y)], dim=1)
        if torch.compiler.is_exporting():  # there a bag would be a loop
            known = nn.functional.embedding(facts + self.shifts, self.of_place.weight).sum(dim=1)
        else:
            known = nn.functional.embedding_bag(
                facts + self.shifts, self.of_place.weight, mode="sum"
            )
        return Place(code, *known.split(self.widths, dim=1))

    def energy_logits(self, hidden: Tensor, place: Place, ceiling: Tensor) -> Tensor:
        """Bins over `ceiling` are impossible, since energies fall within a layer."""
        known = place.hidden + self.of_ceiling(ceiling)
        return self.energy_stage(hidden, hidden, known, self.energy_bias(ceiling))[1]

    def described(
        self, place: Place, energy_bin: Tensor, log_energy: Tensor, miss: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A finished cell's description, and what it adds to each running sum."""
        measured = torch.cat([log_energy, miss.clamp(-3, 3)], dim=1)
        description = torch.addmm(
            place.description + self.of_energy(energy_bin), measured, self.describe.weight.T
        )
        return description, description[:, : self.summed].clamp(max=_LARGEST_EXPONENT).exp()


def _layer_prior(layers: int) -> Tensor:
    """A row for each layer. No cell lies past the last layer, or in layer 0."""
    advance = torch.arange(-1, layers + 1)
    reached = torch.arange(layers + 1).unsqueeze(1) + advance
    prior = torch.where(
        (reached >= 1) & (reached <= layers), -3 * advance.clamp(min=1).log(), _IMPOSSIBLE
    )
    prior[:, 0] = -4
    return prior
