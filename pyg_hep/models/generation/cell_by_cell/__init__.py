r"""Our generator for sparse showers, `showers`: it draws one cell after another.

A shower's cells are put in order by layer, and within a layer by falling energy. The probability
of the shower is then a product over its cells, each given the particle and the cells before it:

.. math::
    p(\mathrm{cell}) = p(\mathrm{advance}) \, p(x \mid \mathrm{advance}) \,
        p(y \mid \mathrm{advance}, x) \, p(E \mid \mathrm{advance}, x, y).

Each factor is a categorical distribution, which one stage of a small network gives.

1. The *advance* is 0 if the shower ends, 1 if the cell lies in the same layer as the previous
   one, 2 if it lies in the next layer, and so on.
2. x chooses a *column*: all the cells of the layer that have that x.
3. y chooses a cell in that column.
4. The energy is drawn as a bin of its *level*, :math:`\sqrt{\log(E / E_0)}`, where :math:`E_0` is
   the threshold. A uniform number places it within the bin.

There is no recurrent network. The earlier cells enter in two ways. A hit map holds the latest hit
at each (x, y), which lets a track continue from layer to layer. Running totals summarise the whole
shower so far. Both can be computed for all the cells of a known shower at once, so training is one
pass of a perceptron over every cell.

The latest cells outside the core also remember where their tracks were heading, and the stages for
x and y attend to them.

Layers count from 1 here, and a shower starts in layer 0, in front of the grid.

| Module | Job |
|---|---|
| `design` | the losses, and the drawing of showers; start here |
| `drawing` | the loop that draws one cell of each shower per step |
| `likelihood` | the same distributions, for all the cells of known showers at once |
| `network` | the four stages |
| `hit_map`, `hit_codes` | where recent hits were, and what is remembered of each |
| `advances` | the classes of the first draw |
| `recent_cells`, `track_attention` | the memory of tracks, and how the network reads it |
| `running_totals` | sums and counts over the shower so far |
| `shower_axis` | where the particle's line crosses each layer |
| `folding` | mirrors every shower into one octant |
"""

from pyg_hep.models.generation.cell_by_cell.design import CellByCell, CellByCellConfig

__all__ = ["CellByCell", "CellByCellConfig"]
