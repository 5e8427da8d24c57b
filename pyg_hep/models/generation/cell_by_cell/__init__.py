r"""Our fastest generator: it draws one cell after another, on the grid itself.

Cells are ordered by layer, then by falling energy. Each takes four categorical draws: how many
layers to advance (or to stop), x, y, and the energy's bin in :math:`\sqrt{\log E / E_0}`.

There is no recurrent network. The past enters as `Marks`, and as running sums
:math:`\sum_j \lambda^{l - l_j} \exp d_j` of each cell's learned description :math:`d_j`. Both can
be had for all cells at once, so training is one pass of a perceptron over every cell.
"""

from pyg_hep.models.generation.cell_by_cell.design import CellByCell

__all__ = ["CellByCell"]
