"""Finds a mistyped view or label, which would otherwise become one more view or class."""

from collections.abc import Mapping

from pyg_hep.io.input_file import InputFile
from pyg_hep.schema import NOVA_VIEWS, WIRE_VIEWS

__all__ = ["require_no_slip"]

_PUNCTUATION = ".,;: "
# Views see the same particles, so none has this much fewer hits than another. A class may.
_RARE_VIEW = 0.01
_USUAL_VIEWS = set(NOVA_VIEWS), set(WIRE_VIEWS), {"0", "1"}


def require_no_slip(rows: Mapping[str, int], role: str, option: str, file: InputFile) -> None:
    """Refuse a doubtful word. `rows` counts the rows that have each word in this role."""
    way_out = f"correct it, or name every {role} with {option}"
    are_usual = any(rows.keys() <= views for views in _USUAL_VIEWS)
    for word, count in rows.items():
        bare = word.strip(_PUNCTUATION)
        if bare != word and bare in rows:
            raise file.error(f"has both {bare!r} and {word!r} as a {role}; {way_out}")
        is_rare = count < _RARE_VIEW * max(rows.values())
        if role == "view" and is_rare and not are_usual:
            raise file.error(
                f"has the view {word!r} in only {count:,} of {sum(rows.values()):,} rows; {way_out}"
            )
