"""The choices that some files need before they can be read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator

from pyg_hep.geometry import EPIC, Cylinder, Grid
from pyg_hep.io.species import code_of
from pyg_hep.io.yaml_text import parse_yaml
from pyg_hep.settings import Settings

__all__ = ["ReadOptions"]

MAX_VIEWS = 16
MAX_CLASSES = 64


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Name = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int) else v)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed), Field(min_length=1)]


class ReadOptions(Settings):
    """Each format takes the ones that apply to it.

    Attributes:
        collections: EDM4hep: the collections of calorimeter hits to read.
        binning: CaloChallenge: the XML file of its voxels, or a `Cylinder`.
        pid: The particle code of the binning to use, if the XML file has several.
        threshold: With `binning`: the least energy that counts, in GeV. The default is the
            cylinder's, or the challenge's own cut for its data sets, and otherwise 1 keV.
        particle: Showers: the name or PDG code of their particle, for files that store none. A
            file that stores another is refused. `unknown` ignores what the files store.
        grid: The boxes to sum cell lists into, or the grid of an ePIC file that stores none:
            a `Grid`, its values, a YAML or JSON file of them, or `epic`.
        axis: With `grid`, for cell lists: the axis that showers run along. It becomes z.
        crop: Drop cells that are outside `grid`. Without it they are an error.
        columns: Hit tables: the file's name for each of our columns.
        classes: Class names, in the order of the labels 0, 1, ..., or the labels of each name.
        views: View names, in the order of the file's view numbers.
        features: The further numbers to read for each hit, by their names in the file. The default
            is `rms`, if the file has it.
        scale: Multi-view events: a factor for `value`, or for a feature, by its name.
        pos_scale: A factor for each axis of `pos`. A segmenter that was trained on whole pixels
            rounds the result.
        swap_axes: The file has the axis that the views share second. This comes before `pos_scale`.
        shape: Zlib streams: the views, wires and ticks of an event.
    """

    collections: Names | None = None
    binning: Path | Cylinder | None = None
    pid: int | None = None
    threshold: PositiveFloat | None = None
    particle: Annotated[int, BeforeValidator(code_of)] | None = None
    grid: Grid | None = None
    axis: Literal["x", "y", "z", "-x", "-y", "-z"] = "z"
    crop: bool = False
    columns: dict[str, Name] | None = None
    classes: dict[Name, Names] | Names | None = None
    views: Names | None = None
    features: tuple[str, ...] | None = None
    scale: dict[str, PositiveFloat] | None = None
    pos_scale: tuple[PositiveFloat, PositiveFloat] | None = None
    swap_axes: bool | None = None
    shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None

    def class_labels(self) -> Sequence[str]:
        """Every label or name that `classes` asks a file for."""
        if isinstance(self.classes, dict):
            return [label for own in self.classes.values() for label in own]
        return self.classes or ()

    def of_units(self) -> dict[str, Any]:
        """Those that convert units, if they are given."""
        return self.model_dump(include={"scale", "pos_scale", "swap_axes"}, exclude_none=True)

    @field_validator("grid", mode="before")
    @classmethod
    def _load_grid(cls, value: Any) -> Any:
        if not isinstance(value, str | Path):
            return value
        if value == "epic":
            return EPIC
        try:
            inline = str(value).startswith("{")
            return parse_yaml(str(value) if inline else Path(value).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"expected epic, {{shape: ...}} or a YAML file ({cause})") from None

    @field_validator("collections", "classes", "views", "features")
    @classmethod
    def _check_names(cls, names: Any) -> Any:
        if names is not None and not len(names) == len(set(names)) <= MAX_CLASSES:
            raise ValueError(f"expected at most {MAX_CLASSES} names, and none twice")
        if isinstance(names, dict):
            labels = [label.casefold() for own in names.values() for label in own]
            if len(set(labels)) < len(labels):
                raise ValueError(f"{max(labels, key=labels.count)} is in two classes")
        return names
