"""Our diffusion design, `fpcd`: first each layer's hits and energy, then the cells in the layers.

The first stage fixes how many points a shower has in each layer, so a point knows its layer and
its rank by energy there. What diffuses is its offset from the shower's centre along x and y, and
its energy. In the end each point gets a cell of its own, and each layer is scaled to its drawn
energy, so the first stage's profile is kept exactly.

| Module | Job |
|---|---|
| `design` | the losses, and the drawing of showers |
| `layer_profile` | the first stage |
| `points` | what is known of each point before diffusion starts |
| `offset_diffusion` | diffusion of an offset that can only be a whole number of cells |
| `coupling` | pulls a point towards cells that are hit in nearby layers |
"""

from pyg_hep.models.generation.layered.design import Layered, LayeredConfig

__all__ = ["Layered", "LayeredConfig"]
