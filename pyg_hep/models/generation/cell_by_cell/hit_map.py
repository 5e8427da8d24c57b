"""A shower's memory of its hits across the beam: the latest hit at each (x, y), in any layer.

Each shower has one table of integers, which starts as zeros. `hit_codes` explains its records.

                  on it         beside it
              y = 0, 1, ...   y = 0, 1, ...
    x = 0    [      .       |       .       ]    the latest hit on each cell, and next to it
    x = 1    [      .       |       .       ]
    ...
    columns  [ x = 0, 1, ...| x = 0, 1, ... ]    the same for each whole column

So the last row tells the network all that it needs to choose x, and the row of that x all that it
needs to choose y. A margin surrounds the grid, so that every cell has neighbours. x and y count
from the margin's edge. An *entry* is a position in the flattened table.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from pyg_hep import ops
from pyg_hep.models.generation.cell_by_cell import hit_codes
from pyg_hep.models.generation.cell_by_cell.hit_codes import BESIDE, KINDS

__all__ = ["CELL_ENTRIES", "MARGIN", "PATCH_CHANNELS", "HitMap"]

MARGIN = 2
"""The patch, which is the square of cells around the shower's axis, reaches this far."""
PATCH_CHANNELS = hit_codes.IMAGE_CHANNELS * (2 * MARGIN + 1) ** 2
CELL_ENTRIES = 5
"""A hit writes to its cell and four neighbours, then to two neighbouring columns and its own."""
_COLUMN_ENTRIES = 3


class HitMap(nn.Module):
    """Says where a table is read and written, and what is written. It has no weights or state.

    Everything is looked up in small fixed tables, which takes fewer operations than arithmetic.
    """

    entries_of_x: Tensor
    entries_of_y: Tensor
    patch_of_x: Tensor
    codes_of_energy: Tensor
    empty_row: Tensor
    cell_classes: Tensor
    column_classes: Tensor
    image_channels: Tensor
    counted_class: Tensor
    count_signs: Tensor
    loads: Tensor
    column_code_of_load: Tensor

    def __init__(self, nx: int, ny: int, energy_bins: int) -> None:
        super().__init__()
        self.side = max(nx, ny) + 2 * MARGIN
        self.row_length = 2 * self.side
        self.row_of_columns = nx + 2 * MARGIN
        self.rows = self.row_of_columns + 1
        self.size = self.rows * self.row_length

        # The entries of a hit at (0, 0), and how far each moves per cell along x and along y.
        neighbours = [self.side + step for step in (-1, 1, -self.row_length, self.row_length)]
        first_column = self.row_of_columns * self.row_length
        columns = [first_column + step for step in (self.side - 1, self.side + 1, 0)]
        at_origin = torch.tensor([0, *neighbours, *columns])
        x_stride = torch.tensor([self.row_length] * CELL_ENTRIES + [1] * _COLUMN_ENTRIES)
        y_stride = torch.tensor([1] * CELL_ENTRIES + [0] * _COLUMN_ENTRIES)
        is_beside = torch.tensor([0, 1, 1, 1, 1, 1, 1])

        index = torch.arange(self.side).unsqueeze(1)
        nearby = torch.arange(-MARGIN, MARGIN + 1)
        patch_at_origin = (self.row_length * nearby.unsqueeze(1) + nearby).flatten()
        fresh_code = hit_codes.fresh_code_of_energy(energy_bins).unsqueeze(1)
        tables = {
            "entries_of_x": at_origin + index * x_stride,
            "entries_of_y": index * y_stride,
            "patch_of_x": patch_at_origin + index * self.row_length,
            "codes_of_energy": fresh_code + BESIDE * is_beside,
            "empty_row": torch.tensor([0] * self.side + [BESIDE] * self.side, dtype=torch.int16),
            "cell_classes": hit_codes.cell_classes(),
            "column_classes": hit_codes.column_classes(),
            "image_channels": hit_codes.image_channels(),
            "counted_class": hit_codes.counted_class(),
            "count_signs": torch.tensor([[1.0], [-1.0]]),
            "loads": hit_codes.loads(),
            "column_code_of_load": hit_codes.column_code_of_load(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def stamp(self, layer: Tensor) -> Tensor:
        """The difference between a record and its code, in each of these layers, (N, 1)."""
        return (layer * KINDS).unsqueeze(1)

    def hit_entries(self, x: Tensor, y: Tensor) -> Tensor:
        """The eight entries that each hit writes, from its cell's to its column's."""
        return self.entries_of_x.index_select(0, x) + self.entries_of_y.index_select(0, y)

    def patch_entries(self, x: Tensor, y: Tensor) -> Tensor:
        """The entries of the square of cells around each (x, y)."""
        return self.patch_of_x.index_select(0, x) + y.unsqueeze(1)

    def read_cells(self, records: Tensor, stamp: Tensor) -> Tensor:
        """The codes of records (N, K) of hits on cells."""
        return (records - stamp.to(records.dtype)).clamp(min=0)

    def read_rows(self, rows: Tensor, stamp: Tensor) -> Tensor:
        """The codes of whole rows of the table."""
        return (rows - stamp.to(rows.dtype)).maximum(self.empty_row.to(rows.dtype))

    def patch_image(self, codes: Tensor) -> Tensor:
        """The codes of each patch as a small image, flattened to (N, PATCH_CHANNELS)."""
        return embedding(codes.long(), self.image_channels).flatten(1)

    def hit_records(self, stamp: Tensor, energy_bin: Tensor, old_code: Tensor) -> Tensor:
        """What each hit writes to its first seven entries. `old_code` (N, 1) is its cell's."""
        continues = old_code >= hit_codes.RECENT_CODE
        return self.codes_of_energy.index_select(0, energy_bin) + (stamp + continues)

    def column_record(
        self, records: Tensor, stamp: Tensor, old_code: Tensor, column_codes: Tensor
    ) -> Tensor:
        """What each hit writes to its last entry. `column_codes` were read before the hit."""
        new_code = records[:, :1] - stamp
        codes = torch.cat([column_codes[:, : self.side].long(), new_code], dim=1)
        load = ops.look_up(self.loads, codes).sum(dim=1, keepdim=True)
        load = load - ops.look_up(self.loads, old_code.long())  # the new hit replaces the old one
        load = load.clamp(max=len(self.column_code_of_load) - 1)
        return ops.look_up(self.column_code_of_load, load) + stamp

    def count_changes(self, records: Tensor, stamp: Tensor, old_code: Tensor) -> Tensor:
        """How each hit changes two sets of counts by class, (N, 2 * COUNTED_CLASSES).

        It adds one to the hits of its own layer. If it lies behind a hit of the layer before, it
        takes one from those that have not continued yet.
        """
        code_in_next_layer = records[:, :1] - (stamp + KINDS)
        codes = torch.cat([code_in_next_layer, old_code.long()], dim=1)
        return (embedding(codes, self.counted_class) * self.count_signs).flatten(1)
