"""The columns in which a table holds each event's truth. They repeat in every row of the event."""

from collections.abc import Mapping, Sequence

from numpy.typing import NDArray

from pyg_hep.io.formats.tables.roles import EVENT_TRUTH_ROLE, plain
from pyg_hep.io.hits import unknown_event_truth
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.labels import Labels

__all__ = ["EVENT_CLASS", "from_table", "to_table"]

EVENT_CLASS = "true_event_class"
_ENERGY = "true_event_energy"
_AXES = "plane", "cell"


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
    view_numbers = {plain(word): number for word, number in views.meanings.items() if number >= 0}
    for role, values in columns.items():
        if (vertex := EVENT_TRUTH_ROLE.fullmatch(role)) and (view := vertex["view"]):
            if view not in view_numbers:
                raise file.error(f"has the column {role}, but no view {view}; give --views")
            events["vertex"][:, view_numbers[view], _AXES.index(vertex["axis"])] = values
        else:
            events["event_class" if role == EVENT_CLASS else "energy"][:] = values
    return events
