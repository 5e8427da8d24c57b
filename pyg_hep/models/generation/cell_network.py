"""The network that gives the four distributions of a shower's next cell.

Each stage adds to one hidden vector what the stage before it drew. Every index is a column, (N, 1).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.geometry import Grid
from pyg_hep.models.generation.config import CellByCellConfig
from pyg_hep.models.generation.lattice import Lattice
from pyg_hep.models.generation.marks import CLASSES, CODES, PATCH_CHANNELS, TAKEN, Marks

__all__ = ["DECAYS", "PLACE_CHANNELS", "Candidates", "CellNetwork", "Place", "rows_of"]

DECAYS = (0.0, 0.5, 0.85, 1.0)
"""How much of each running sum is left after one layer."""
PLACE_CHANNELS = 9

_IMPOSSIBLE, _LARGEST_EXPONENT, _LEAST_SUM = -1e4, 14.0, 0.1


class Candidates(NamedTuple):
    """The n cells along one axis: the codes on and beside them (N, 2n), and their sites (N, n)."""

    codes: Tensor
    sites: Tensor


class Place(NamedTuple):
    """A chosen cell's own code, and its shares of the hidden vector and of its description."""

    code: Tensor
    hidden: Tensor
    description: Tensor


def rows_of(table: Tensor, index: Tensor) -> Tensor:
    """The row of `table` for each index of a column."""
    return table.index_select(0, index.view(-1))


class _Table(nn.Embedding):
    """A learned row for each value of a column, added to a fixed one."""

    fixed: Tensor

    def __init__(self, fixed: Tensor, spread: float = 0.0) -> None:
        super().__init__(*fixed.shape, _weight=spread * torch.randn(fixed.shape))
        self.register_buffer("fixed", fixed, persistent=False)

    def forward(self, index: Tensor) -> Tensor:
        return rows_of(self.weight + self.fixed, index)


class _Stage(nn.Module):
    """`hidden + relu(W inputs + known)`, and logits from that."""

    def __init__(self, in_channels: int, width: int, outputs: int) -> None:
        super().__init__()
        self.mix, self.output = nn.Linear(in_channels, width, False), nn.Linear(width, outputs, False)
        nn.init.zeros_(self.output.weight)

    def forward(self, hidden: Tensor, inputs: Tensor, known: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        hidden = hidden + torch.addmm(known, inputs, self.mix.weight.T).relu()
        return hidden, torch.addmm(bias, hidden, self.output.weight.T)


class CellNetwork(nn.Module):
    """Layers count from 1, and a shower starts in layer 0."""

    sites: Tensor
    taken: Tensor
    shifts: Tensor

    def __init__(self, config: CellByCellConfig, grid: Grid) -> None:
        super().__init__()
        (nx, ny, layers), width, bins = grid.shape, config.width, config.energy_bins
        self.marks, self.summed = Marks(nx, ny), config.summed_channels
        lattice, cell = Lattice(max(nx, ny) - 1), torch.arange(max(nx, ny))
        sites, described = len(lattice.first), config.summed_channels + 8
        # A cell's logit is a term for its offset from the line, and a term for each of its codes.
        self.register_buffer("sites", CLASSES + lattice.site(cell - cell[:, None]), False)
        self.register_buffer("taken", torch.zeros(CLASSES + sites), False)
        self.taken[TAKEN] = _IMPOSSIBLE
        offsets = -1.5 * ((lattice.first + lattice.last) / 2).square().log1p()
        self.x_bias, self.y_bias = (nn.Parameter(torch.cat([torch.zeros(CLASSES), offsets])) for _ in "xy")

        def table(rows: int, channels: int = width) -> _Table:
            return _Table(torch.zeros(rows, channels), 0.2)

        self.embed = nn.Linear(len(DECAYS) * self.summed + described + PLACE_CHANNELS, width)
        self.layer_stage, self.of_layer = _Stage(width, width, layers + 2), table(layers + 1)
        self.layer_bias = _Table(_layer_prior(layers))
        self.x_stage = _Stage(width + PATCH_CHANNELS + PLACE_CHANNELS, width, CLASSES + sites)
        self.of_advance = table(layers + 2)
        self.y_stage, self.of_x = _Stage(width, width, CLASSES + sites), table(CLASSES + sites)
        self.energy_stage, self.of_ceiling = _Stage(width, width, bins), table(bins + 1)
        self.energy_bias = _Table(_IMPOSSIBLE * torch.ones(bins + 1, bins).triu(1))
        # What is known of the chosen place serves the energy stage, and then describes the cell.
        self.widths = [width, described]
        self.of_place = table(CODES + 2 * (CLASSES + sites), width + described)
        self.of_energy, self.describe = table(bins, described), nn.Linear(3, described, bias=False)
        with torch.no_grad():  # the sums start as powers of the energy, from counts to totals
            self.describe.weight.mul_(0.3)[: self.summed, 0] = torch.linspace(0, 1, self.summed)
            self.of_place.weight[:, width : width + self.summed : 2] = 0
            self.of_energy.weight[:, : self.summed] = 0
        self.register_buffer("shifts", torch.tensor([0, 0, CODES, CODES + CLASSES + sites]), False)

    def layer_logits(self, sums: Tensor, last: Tensor, place: Tensor, layer: Tensor) -> tuple[Tensor, Tensor]:
        """Class 0 ends the shower, and class n advances n - 1 layers.

        Args:
            sums: The running sums, (N, decays * summed channels).
            last: The description of the last cell.
            place: The particle, as it crosses `layer`.
            layer: The last cell's.
        """
        hidden = self.embed(torch.cat([(sums + _LEAST_SUM).log() * 0.4, last, place], dim=1)).relu()
        return self.layer_stage(hidden, hidden, self.of_layer(layer), self.layer_bias(layer))

    def x_logits(
        self, hidden: Tensor, advance: Tensor, place: Tensor, patch: Tensor, columns: Candidates
    ) -> tuple[Tensor, Tensor]:
        """`patch` holds the codes around the line, in the layer that `advance` led to."""
        pixels = rows_of(self.marks.pixels, patch).view(-1, PATCH_CHANNELS)
        inputs = torch.cat([hidden, pixels, place], dim=1)
        hidden, terms = self.x_stage(hidden, inputs, self.of_advance(advance), self.x_bias)
        return hidden, self._weigh(terms, columns)

    def y_logits(self, hidden: Tensor, x_site: Tensor, cells: Candidates) -> tuple[Tensor, Tensor]:
        """`cells` are those of the chosen column."""
        hidden, terms = self.y_stage(hidden, hidden, self.of_x(x_site), self.y_bias + self.taken)
        return hidden, self._weigh(terms, cells)

    def candidates(self, marks: Tensor, layer: Tensor, line: Tensor) -> Candidates:
        """From the marks on and beside the places along one axis, and the line's cell on it."""
        sites = rows_of(self.sites[:, : marks.size(1) // 2], line)
        return Candidates(self.marks.codes(marks, layer, beside=True), sites)

    def chosen_place(self, x_site: Tensor, cells: Candidates, y: Tensor) -> Place:
        """What is known of a cell before its energy."""
        count = cells.sites.size(1)
        codes = cells.codes.gather(1, y + torch.arange(0, 2 * count, count, device=y.device))
        facts = torch.cat([codes, x_site, cells.sites.gather(1, y)], dim=1) + self.shifts
        known = nn.functional.embedding(facts, self.of_place.weight).sum(dim=1)
        return Place(codes[:, :1], *known.split(self.widths, dim=1))

    def energy_logits(self, hidden: Tensor, place: Place, ceiling: Tensor) -> Tensor:
        """Bins over `ceiling` are impossible, since energies fall within a layer."""
        known = place.hidden + self.of_ceiling(ceiling)
        return self.energy_stage(hidden, hidden, known, self.energy_bias(ceiling))[1]

    def described(self, place: Place, energy_bin: Tensor, log_energy: Tensor, miss: Tensor) -> tuple[Tensor, Tensor]:
        """A finished cell's description, and what it adds to each running sum."""
        measured = torch.cat([log_energy, miss.clamp(-3, 3)], dim=1)
        description = torch.addmm(place.description + self.of_energy(energy_bin), measured, self.describe.weight.T)
        return description, description[:, : self.summed].clamp(max=_LARGEST_EXPONENT).exp()

    def _weigh(self, terms: Tensor, candidates: Candidates) -> Tensor:
        codes, sites = candidates
        chosen = torch.cat([rows_of(self.marks.classes, codes).view_as(codes), sites], dim=1)
        return ops.summed_terms(terms, chosen.view(-1, 3, sites.size(1)))


def _layer_prior(layers: int) -> Tensor:
    """A row for each layer. No cell lies past the last layer, or in layer 0."""
    advance = torch.arange(-1, layers + 1)
    reached = torch.arange(layers + 1).unsqueeze(1) + advance
    prior = torch.where((reached >= 1) & (reached <= layers), -3 * advance.clamp(min=1).log(), _IMPOSSIBLE)
    prior[:, 0] = -4
    return prior
