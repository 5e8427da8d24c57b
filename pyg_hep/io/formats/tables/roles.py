"""Which of a table's columns is which, by name and never by position."""

import re
from collections.abc import Mapping, Sequence

from pyg_hep.io.input_file import InputFile
from pyg_hep.schema import IDENTIFIERS

__all__ = [
    "CELL_ROLES",
    "CODE_ROLE",
    "EVENT_TRUTH_ROLE",
    "HIT_ROLES",
    "PARTICLE_ROLES",
    "TRUTH_ROLES",
    "are_names",
    "columns_called",
    "holds_numbers",
    "match_columns",
    "plain",
]

HIT_ROLES = ("view", "plane", "cell", "value")
TRUTH_ROLES = ("label", "prong")
CELL_ROLES = ("energy", "x", "y", "z")
PARTICLE_ROLES = ("momentum", "theta", "phi")
CODE_ROLE = "primary_pdg"  # a column called pdg is usually that of the particle that made the hit
EVENT_TRUTH_ROLE = re.compile(
    r"true_event_(class|energy)|true_vertex_(?P<view>.+)_(?P<axis>plane|cell)"
)
_LAYOUTS = {HIT_ROLES: TRUTH_ROLES, CELL_ROLES: (*PARTICLE_ROLES, CODE_ROLE)}
_OTHER_NAMES = {
    "event": ("event_id", "eventid", "event_number"),
    "plane": ("time", "tick"),
    "cell": ("wire",),
    "value": ("charge", "adc", "integral"),
    "label": ("class",),
    "energy": ("e",),
}


def match_columns(
    names: Sequence[str], mapping: Mapping[str, str], file: InputFile, features: Sequence[str] = ()
) -> dict[str, str]:
    """The table's name for each role of a multi-view table, or of a table of cells.

    The columns that the user has named as `features` get no role.
    """
    offer = f"its columns are {', '.join(name or '(no name)' for name in names[:40])}"
    given = {plain(role): plain(name) for role, name in mapping.items()}
    roles = ["event", *(role for pair in _LAYOUTS.items() for own in pair for role in own)]
    roles += IDENTIFIERS
    for role, name in given.items():
        if role not in roles and not EVENT_TRUTH_ROLE.fullmatch(role):
            raise file.error(f"columns: there is no role {role}; the roles are {', '.join(roles)}")
        if name not in map(plain, names):
            raise file.error(f"has no column {name} for {role}; {offer}")

    free = [name for name in names if plain(name) not in (*given.values(), *map(plain, features))]
    found = {
        role: [name for name in names if plain(name) == given[role]]
        if role in given
        else [name for name in free if plain(name) in (role, *_OTHER_NAMES.get(role, ()))]
        for role in roles
    }
    truth = [role for role in (*given, *map(plain, free)) if EVENT_TRUTH_ROLE.fullmatch(role)]
    for role in truth:
        found[role] = [name for name in names if plain(name) == given.get(role, role)]
    if any(plain(name) == "plane" for name in found["plane"]) and found["view"]:
        # Beside a plane, a time is a further feature of the hit.
        found["plane"] = [name for name in found["plane"] if plain(name) != "time"]
    if not found["event"]:
        found["event"] = found["evt"]
        found["evt"] = []
    # The layout with the most roles found. One that the user has named outweighs all that are not.
    needed = max(_LAYOUTS, key=lambda own: sum(bool(found[r]) + 4 * (r in given) for r in own))
    if missing := [role for role in ("event", *needed) if not found[role]]:
        raise file.error(
            f"has no column for {', '.join(missing)}; {offer}. Expected event with "
            f"{', '.join(HIT_ROLES)} or with {', '.join(CELL_ROLES)}; "
            f"name yours as in --columns {missing[0]}=NAME"
        )
    used = [role for role in ("event", *needed, *_LAYOUTS[needed], *IDENTIFIERS) if found[role]]
    if needed == HIT_ROLES:
        used += truth
    for role in used:
        if len(found[role]) > 1:
            raise file.error(
                f"{' and '.join(found[role])} could each be the {role}; "
                f"choose with --columns {role}=NAME"
            )
    return {role: found[role][0] for role in used}


def are_names(row: Sequence[str], rather_than: Sequence[str]) -> bool:
    """Whether a row of text is more like a header than another, by the roles that it names."""
    known = {"event", *HIT_ROLES, *CELL_ROLES, *(n for own in _OTHER_NAMES.values() for n in own)}
    ours, theirs = (len(known & set(map(plain, own))) for own in (row, rather_than))
    return ours > max(theirs, 1)


def holds_numbers(name: str) -> bool:
    """Whether a column of this name has a role that no word can fill."""
    roles = {"event", *IDENTIFIERS, *HIT_ROLES, *CELL_ROLES, *_LAYOUTS[CELL_ROLES]} - {"view"}
    return any(plain(name) in (role, *_OTHER_NAMES.get(role, ())) for role in roles)


def columns_called(wanted: str, names: Sequence[str]) -> list[str]:
    """The names that spell `wanted`, in any letter case."""
    return [name for name in names if plain(name) == plain(wanted)]


def plain(name: str) -> str:
    """A name in lower case, with one underscore between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
