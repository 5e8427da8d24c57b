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
    stamps: Tensor
    code_of_energy: Tensor
    continues: Tensor
    beside: Tensor
    empty_row: Tensor
    cell_classes: Tensor
    column_classes: Tensor
    image_channels: Tensor
    count_change: Tensor
    count_halves: Tensor
    loads: Tensor
    load_signs: Tensor
    column_code_of_load: Tensor

    def __init__(self, nx: int, ny: int, layers: int, energy_bins: int) -> None:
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
        counted_class = hit_codes.counted_class()
        tables = {
            "entries_of_x": at_origin + index * x_stride,
            "entries_of_y": index * y_stride,
            "patch_of_x": patch_at_origin + index * self.row_length,
            "stamps": KINDS * torch.arange(layers + 1).unsqueeze(1),
            "code_of_energy": hit_codes.fresh_code_of_energy(energy_bins).unsqueeze(1),
            "continues": (torch.arange(BESIDE) >= hit_codes.RECENT_CODE).long(),
            "beside": BESIDE * is_beside,
            "empty_row": torch.tensor([0] * self.side + [BESIDE] * self.side, dtype=torch.int16),
            "cell_classes": hit_codes.cell_classes(),
            "column_classes": hit_codes.column_classes(),
            "image_channels": hit_codes.image_channels(),
            # The first half is read with a new code, whose class is taken a layer later.
            "count_change": torch.cat([counted_class.roll(KINDS, 0), -counted_class]),
            "count_halves": torch.tensor([0, BESIDE]),
            "loads": hit_codes.loads(),
            "load_signs": torch.tensor([1] * (self.side + 1) + [-1]),  # a hit replaces the old one
            "column_code_of_load": hit_codes.column_code_of_load(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def stamp(self, layer: Tensor) -> Tensor:
        """The difference between a record and its code, in each of these layers, (N, 1)."""
        return self.stamps.index_select(0, layer)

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

    def new_code(self, energy_bin: Tensor, old_code: Tensor) -> Tensor:
        """The code of each hit in its own layer, (N, 1). `old_code` was its cell's."""
        continues = ops.look_up(self.continues, old_code)
        return self.code_of_energy.index_select(0, energy_bin) + continues

    def hit_records(self, new_code: Tensor, stamp: Tensor) -> Tensor:
        """What each hit writes to its first seven entries."""
        return (new_code + stamp) + self.beside

    def column_record(self, change: Tensor, stamp: Tensor, column_codes: Tensor) -> Tensor:
        """What each hit writes to its last entry.

        `change` (N, 2) holds its new and its old code. `column_codes` were read before the hit.
        """
        codes = torch.cat([column_codes[:, : self.side].long(), change], dim=1)
        load = (ops.look_up(self.loads, codes) * self.load_signs).sum(dim=1, keepdim=True)
        load = load.clamp(max=len(self.column_code_of_load) - 1)
        return ops.look_up(self.column_code_of_load, load) + stamp

    def count_changes(self, change: Tensor) -> Tensor:
        """How each hit changes two sets of counts by class, (N, 2 * COUNTED_CLASSES).

        It adds one to the hits of its own layer. If it lies behind a hit of the layer before, it
        takes one from those that have not continued yet.
        """
        return embedding(change + self.count_halves, self.count_change).flatten(1)
