"""The columns in which a table holds each event's truth. They repeat in every row of the event."""

import re
from collections.abc import Iterable, Mapping, Sequence

from numpy.typing import NDArray

from pyg_hep.io.hits import unknown_event_truth
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import Labels
from pyg_hep.schema import NONE

__all__ = ["EVENT_CLASS", "from_table", "to_table", "truth_roles"]

EVENT_CLASS = "true_event_class"
_ENERGY = "true_event_energy"
_AXES = "plane", "cell"
_VERTEX = re.compile(r"true_vertex_(.+)_(plane|cell)")


def truth_roles(names: Iterable[str]) -> dict[str, str]:
    """The table's name for each of these columns that it has."""
    spelled = {name.strip().casefold(): name for name in names}
    return {
        role: name
        for role, name in spelled.items()
        if role in (EVENT_CLASS, _ENERGY) or _VERTEX.fullmatch(role)
    }


def to_table(events: Mapping[str, NDArray], views: Sequence[str]) -> dict[str, NDArray]:
    """One column for each number. The class is still a number, which the writer names."""
    columns = {EVENT_CLASS: events["event_class"], _ENERGY: events["energy"]}
    for view_number, view in enumerate(views):
        for axis_number, axis in enumerate(_AXES):
            columns[f"true_vertex_{view}_{axis}"] = events["vertex"][:, view_number, axis_number]
    return columns


def from_table(
    columns: Mapping[str, NDArray], views: Labels, view_count: int, file: InputFile
) -> dict[str, NDArray]:
    """The reverse of `to_table`. What the table lacks is unknown."""
    events = unknown_event_truth(len(next(iter(columns.values()))), view_count)
    for role, values in columns.items():
        if vertex := _VERTEX.fullmatch(role):
            view = views.of_distinct([vertex[1]])[0]
            if view <= NONE:
                raise file.error(f"has the column {role}, but no view {vertex[1]}; give --views")
            events["vertex"][:, view, _AXES.index(vertex[2])] = values
        else:
            events["event_class" if role == EVENT_CLASS else "energy"][:] = values
    return events
