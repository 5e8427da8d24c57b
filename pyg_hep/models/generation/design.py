"""The interface between `ShowerGenerator` and a design, and the table of designs."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from pyg_hep.geometry import Calorimeter, Cylinder, Grid
from pyg_hep.models.generation.cells import Cells, Particles
from pyg_hep.models.generation.sampling import Sampling
from pyg_hep.registry import Registry
from pyg_hep.settings import Settings

__all__ = ["DESIGNS", "ShowerDesign", "register_design"]


class ShowerDesign(nn.Module, ABC):
    """A way to learn and draw showers. A subclass needs a `name`, `losses` and `sample`.

    `ShowerGenerator` does the rest: it checks and scales the particles, gives each shower its
    random numbers, and applies the detector's read-out.

    Args:
        config: The design's section of the config, as its `Config`.
        calorimeter: The boxes or the cylinder of the training data.
        condition_channels: The width of `condition`, which describes each particle by a few
            numbers of order one. A model of several species has one more for each.

    Attributes:
        grid: The calorimeter's cell indices as a box, which a cylinder's rings and sectors fill
            as x and y. The cells that `fit` and `losses` are given lie on it.
        output_grid: What the cells of `sample` lie on. It is the calorimeter, unless the design
            sets it to `calorimeter.voxels()`.
    """

    name: ClassVar[str]
    """The section of a config that selects this design and holds its settings."""
    Config: ClassVar[type[Settings]] = Settings
    """The settings, with their defaults. A model file stores them."""
    search_space: ClassVar[dict[str, list[Any]]] = {}
    """The values that a sweep tries for each setting, unless its config lists others."""
    default_training: ClassVar[str] = "showers"
    """The bundled config whose training section suits this design."""
    calorimeter_types: ClassVar[tuple[type[Calorimeter], ...]] = (Grid, Cylinder)
    """The calorimeters that it can learn."""
    uses_diffusion: ClassVar[bool] = False
    """Whether `sample` calls `Sampling.denoise`, so that `steps` and `sampler` apply."""
    traceable: ClassVar[bool] = True
    """Whether `sample` can run as one traced graph: tensor operations, with no branch on data."""
    traced_alone: ClassVar[bool] = False
    """Whether that graph draws just one shower. Otherwise a second one, which is known to have a
    cell, is drawn beside it, because runtimes leave many operations on empty tensors undefined.
    """
    gives_distinct_cells: ClassVar[bool] = False
    """Whether `sample` gives each cell at most once, only cells that exist, and in the order of
    `Binning.cell_numbers`. The read-out then only applies the threshold, which is much faster.
    """

    def __init__(self, config: Any, calorimeter: Calorimeter, condition_channels: int) -> None:
        super().__init__()
        self.config = config
        self.condition_channels = condition_channels
        self.grid: Grid = calorimeter.lattice
        self.output_grid: Calorimeter = calorimeter

    @property
    def most_cells(self) -> int:
        """The most rows that `sample` gives one shower."""
        return self.output_grid.size

    @property
    def showers_per_draw(self) -> int:
        """How many showers `sample` is given at once. Too many overflow the processor's cache."""
        return 64

    def condition_readers(self) -> list[tuple[nn.Module, int]]:
        """Each linear layer that reads `condition`, and the input at which that starts.

        Fine-tuning on other species keeps what these layers have learned. One that is not listed
        starts afresh if its width changes.
        """
        return []

    def advice(self, lit_share: float) -> str | None:
        """What `train` says, if another design suits showers that light this share of cells."""
        return None

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Measure scales on a sample of showers, before training. Keep them in buffers."""

    @abstractmethod
    def losses(self, particles: Particles, condition: Tensor, cells: Cells) -> dict[str, Tensor]:
        """Named scalar losses of order one for a batch of showers. Training lowers their sum."""

    @abstractmethod
    def sample(self, particles: Particles, condition: Tensor, sampling: Sampling) -> Cells:
        """Draw one shower for each particle, taking all random numbers from `sampling`.

        Cells may repeat, or lie under threshold. The read-out merges the former and drops the
        latter.
        """


DESIGNS: Registry[ShowerDesign] = Registry("design", ShowerDesign, "pyg_hep.designs")


def register_design[Design: type[ShowerDesign]](design: Design) -> Design:
    """Let configs and model files select a `ShowerDesign` by its name. Use it as a decorator."""
    DESIGNS.register(design)
    return design
