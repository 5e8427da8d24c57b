"""Our image model for dense showers, `voxels`: a wavefront that moves through the voxels.

The shower's total energy and a blurred plan of it are drawn first. Then each step draws many voxels
at once, each given the energy that earlier steps have left around it: whether it is lit and, if so,
its energy. Training sees all the steps of a known shower in one pass. Energies are in units of the
threshold.

| Module | Job |
|---|---|
| `design` | the losses, and the drawing of showers; start here |
| `total` | the total energy |
| `plan` | the profile in depth, and the way that the core leans |
| `drawing` | the loop over the steps |
| `compiled` | hands that loop to its kernel, on a CPU |
| `likelihood` | the same distributions, for all the voxels of known showers at once |
| `wavefront` | the step at which each voxel is drawn, and the sums of energy that it sees |
| `network` | from those sums to the distribution of a voxel's energy |
| `mixture` | that distribution's likelihood, and draws from it |
| `rings` | sorts the voxels of a cylinder, or of boxes, into rings about the particle's line |
| `frame` | turns cells into images in the particle's own frame, and back |
"""

from pyg_hep.models.generation.voxels.design import Voxels, VoxelsConfig

__all__ = ["Voxels", "VoxelsConfig"]
