"""Events from any table that can be read in chunks of rows."""

import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import FreeCells, Geometry, PixelMap
from pyg_hep.io.event_runs import describe_key, find_runs
from pyg_hep.io.formats.calo_challenge import read_binning
from pyg_hep.io.formats.tables import event_truth
from pyg_hep.io.formats.tables.roles import (
    CELL_ROLES,
    CODE_ROLE,
    EVENT_TRUTH_ROLE,
    HIT_ROLES,
    PARTICLE_ROLES,
    TRUTH_ROLES,
    columns_called,
    match_columns,
)
from pyg_hep.io.formats.tables.slips import require_no_slip
from pyg_hep.io.hits import pointers
from pyg_hep.io.labels import Labels, is_whole, view_names
from pyg_hep.io.numbers import as_floats, as_integers
from pyg_hep.io.options import MAX_CLASSES
from pyg_hep.io.reader import Reader
from pyg_hep.io.species import MAX_CODE
from pyg_hep.schema import EVENT_CLASSES, IDENTIFIERS, NONE, NOVA_CLASSES, NOVA_VIEWS, WIRE_VIEWS

__all__ = ["Column", "HitTable"]

_CACHED_HITS = 1 << 20


class Column(NamedTuple):
    """Numbers, or indices into `words`. Where `blank` is true they mean nothing."""

    values: NDArray
    blank: NDArray | None = None
    words: Sequence[str] | None = None

    @classmethod
    def of(cls, values: NDArray, blank: NDArray | None, words: Sequence[str] | None) -> Column:
        """With NaN as a blank too, which is how data frames save one."""
        if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
            blank = missing if blank is None else blank | missing
        return cls(values, blank, words)

    def rows(self, kept: NDArray | None) -> Column:
        """The rows under a mask."""
        if kept is None:
            return self
        return Column(
            self.values[kept], None if self.blank is None else self.blank[kept], self.words
        )

    def blanks(self) -> NDArray:
        """`blank`, always as a mask."""
        return np.zeros(len(self.values), bool) if self.blank is None else self.blank


class HitTable(Reader):
    """A row that has only its event's columns stands for an event with no hit."""

    @abstractmethod
    def chunk(self, number: int, names: Sequence[str]) -> list[Column]:
        """The named columns of one chunk of rows."""

    def open_table(
        self,
        names: Sequence[str],
        chunks: int,
        geometry: Geometry | None = None,
        views: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        """Find the columns, events, views and classes. The file may store the last three."""
        self._names = match_columns(
            names, self.options.columns or {}, self.file, self.options.features or ()
        )
        truth = [role for role in self._names if EVENT_TRUTH_ROLE.fullmatch(role)]
        self._unused = [name for name in names if name not in self._names.values()]
        self._hit_roles = [r for r in (*HIT_ROLES, *TRUTH_ROLES, *CELL_ROLES) if r in self._names]
        whole = [role for role in (*IDENTIFIERS, "event") if role in self._names]
        particle = [role for role in PARTICLE_ROLES if role in self._names]
        particle = particle if {"momentum", "theta"} <= set(particle) else []
        particle += [CODE_ROLE] if CODE_ROLE in self._names else []
        self._seen: dict[str, Counter[str]] = {"view": Counter(), "label": Counter()}
        self._counts: list[int] = []
        self._empty_rows: list[NDArray] = []
        facts = [*particle, *truth]
        keys, ptr = find_runs(self._scan(chunks, whole, facts), "event", self.file)
        self._chunk_ptr = pointers(np.array(self._counts))
        self._events = dict(zip(whole, keys.T, strict=False))
        # The scan held these numbers as their bits.
        for number, role in enumerate(facts, start=len(whole)):
            self._events[role] = keys[:, number].astype(np.int32).view(np.float32)
        if CODE_ROLE in self._events:
            self._events["pdg"] = self._events.pop(CODE_ROLE).view(np.int32)
        if facts:
            distinct, counts = np.unique(keys[:, : len(whole)], axis=0, return_counts=True)
            if (counts > 1).any():
                raise self.file.error(
                    f"the rows of event {describe_key(distinct[counts.argmax()])} differ in "
                    f"their {'momentum, angles or particle' if particle else 'event truth'}"
                )
        ptr = ptr - np.searchsorted(np.concatenate(self._empty_rows), ptr)
        self.set_events(np.diff(ptr), self._events.pop("event"))
        if "view" in self._names:
            self.geometry = geometry if isinstance(geometry, PixelMap) else PixelMap()
            self._name_views(views)
            self._name_classes(classes)
            if truth:
                stored = {role: self._events.pop(role) for role in truth}
                self._events |= event_truth.from_table(
                    stored, self._views, len(self.views), self.file
                )
        elif geometry is None and self.options.binning and not self.options.grid:
            self.geometry = read_binning(self.options)
        else:
            self.geometry = geometry or FreeCells()

    def has_feature(self, name: str) -> bool:
        """Any column of a multi-view table can be one, if it has no other role."""
        return "view" in self._names and len(columns_called(name, self._unused)) == 1

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The hits in the table's order."""
        start = int(self.ptr[first])
        stop = int(self.ptr[last])
        ptr = self._chunk_ptr
        chunks = range(int(np.searchsorted(ptr, start, "right")) - 1, np.searchsorted(ptr, stop))
        parts = [
            {
                name: rows[max(start - ptr[n], 0) : stop - ptr[n]]
                for name, rows in self._hits(n).items()
            }
            for n in chunks
        ] or [self._decode(dict.fromkeys(self._hit_columns(), Column(np.empty(0, np.int64))))]
        hits = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {name: column[first:last] for name, column in self._events.items()}, hits

    def _scan(self, chunks: int, whole: list[str], facts: list[str]) -> Iterator[NDArray]:
        """Each row's event. The bits of its `facts` count as identifiers, so any change shows."""
        marker = self._hit_roles[0]
        row = 0
        for number in range(chunks):
            columns = self._columns(
                number, [*whole, *facts, marker, *self._names.keys() & {"label"}]
            )
            no_hit = columns[marker].blanks()
            if no_hit.any():
                self._without_blank_rows(self._columns(number, self._hit_roles))
                used = ~(no_hit & columns["event"].blanks())
                columns = {r: c.rows(used) for r, c in columns.items()}
                no_hit = no_hit[used]
            self._empty_rows.append(row + np.flatnonzero(no_hit))
            self._counts.append(len(no_hit) - len(self._empty_rows[-1]))
            row += len(no_hit)
            for role in self._seen.keys() & columns.keys():
                texts, which = self._distinct(role, columns[role])
                for text, count in zip(texts, np.bincount(which).tolist(), strict=True):
                    self._seen[role][text.casefold()] += count
                if len(self._seen[role]) > 16 * MAX_CLASSES:
                    raise self.file.error(f"{self._names[role]} has too many values for a {role}")
            keys = [self._integers(role, columns[role]) for role in whole]
            keys += [self._fact(role, columns[role]).view(np.int32) for role in facts]
            yield np.stack(keys).T

    def _fact(self, role: str, column: Column) -> NDArray:
        """A number that describes a whole event. Only event truth may be blank."""
        if role == CODE_ROLE:
            codes = self._integers(role, column)
            if (np.abs(codes) > MAX_CODE).any():
                raise self.file.error(f"{self._names[role]} has a PDG code out of range")
            return codes.astype(np.int32)
        if role in PARTICLE_ROLES:
            return self._floats(role, column)
        if role == event_truth.EVENT_CLASS:
            found = self._meanings(role, column, Labels.numbered(EVENT_CLASSES))
            if (found < NONE).any():
                raise self.file.error(f"expected {_some(EVENT_CLASSES)} or a blank in {role}")
            return as_floats(found)
        found = np.full(len(column.values), np.nan, np.float32)
        found[~column.blanks()] = self._floats(role, column.rows(~column.blanks()))
        return found

    def _hits(self, number: int) -> dict[str, NDArray]:
        cache: dict[int, dict[str, NDArray]] = self.file.hold(("chunks", self.features), dict)
        if number not in cache:
            while cache and sum(self._counts[n] for n in (number, *cache)) > _CACHED_HITS:
                del cache[next(iter(cache))]
            cache[number] = self._decode(self._columns(number, self._hit_columns()))
        return cache[number]

    def _hit_columns(self) -> list[str]:
        """The roles of a hit. A feature's is its name after a plus sign, so that none can clash."""
        for name in self.features:
            (self._names[f"+{name}"],) = columns_called(name, self._unused)
        return [*self._hit_roles, *(f"+{name}" for name in self.features)]

    def _without_blank_rows(self, columns: dict[str, Column]) -> dict[str, Column]:
        """A row is no hit only if all of a hit's columns are blank in it."""
        marker = self._hit_roles[0]
        if (no_hit := columns[marker].blank) is None:
            return columns
        if not all(column.blanks()[no_hit].all() for column in columns.values()):
            raise self.file.error(f"{self._names[marker]} has a NaN or a blank")
        return {role: column.rows(~no_hit) for role, column in columns.items()}

    def _decode(self, columns: dict[str, Column]) -> dict[str, NDArray]:
        marker = self._hit_roles[0]
        columns = self._without_blank_rows(columns)
        axes, value = (("plane", "cell"), "value") if marker == "view" else ("xyz", "energy")
        hits = {
            "pos": np.column_stack([self._numbers(role, columns[role]) for role in axes]),
            "x": self._floats(value, columns[value]),
        }
        hits |= {name: self._floats(f"+{name}", columns[f"+{name}"]) for name in self.features}
        if marker == "view":
            hits["view"] = self._meanings("view", columns["view"], self._views).astype(np.int8)
        if "label" in columns:
            hits["y"] = self._meanings("label", columns["label"], self._labels)
        if (prong := columns.get("prong")) is not None:
            hits["prong"] = np.full(len(prong.values), NONE)
            given = ~prong.blanks()
            hits["prong"][given] = self._integers("prong", prong.rows(given))
        return hits

    def _columns(self, number: int, roles: Sequence[str]) -> dict[str, Column]:
        names = list(dict.fromkeys(self._names[role] for role in roles))
        found = dict(zip(names, self.chunk(number, names), strict=True))
        return {role: found[self._names[role]] for role in roles}

    def _numbers(self, role: str, column: Column) -> NDArray:
        if column.blank is not None and column.blank.any():
            raise self.file.error(f"{self._names[role]} has a NaN or a blank")
        if column.words is None or not len(column.values):
            return column.values
        words = [column.words[n] for n in np.unique(column.values)]
        bad = next((word for word in words if not _is_number(word)), words[0])
        raise self.file.error(f"expected numbers in {self._names[role]}, but it has {bad[:40]!r}")

    def _floats(self, role: str, column: Column) -> NDArray:
        return as_floats(self._numbers(role, column))

    def _integers(self, role: str, column: Column) -> NDArray:
        return as_integers(self._numbers(role, column), self._names[role], self.file)

    def _distinct(self, role: str, column: Column) -> tuple[list[str], NDArray]:
        """The different texts in the rows that are not blank, and which one each of those has."""
        values, _, words = column.rows(None if column.blank is None else ~column.blank)
        values = as_integers(values, self._names[role], self.file)
        low = int(values.min(initial=0))
        high = int(values.max(initial=0))
        if high - low < 1024:
            used = np.bincount(shifted := values - low if low else values) > 0
            distinct = low + np.flatnonzero(used)
            inverse = (used.cumsum() - 1).take(shifted)
        else:
            distinct, inverse = np.unique(values, return_inverse=True)
        texts = (str(n) if words is None else words[n] for n in distinct.tolist())
        return [unicodedata.normalize("NFKC", text).strip() for text in texts], inverse

    def _meanings(self, role: str, column: Column, labels: Labels) -> NDArray:
        texts, inverse = self._distinct(role, column)
        found = labels.of_distinct(texts).take(inverse)
        if column.blank is None:
            return found
        filled = np.full(len(column.blank), NONE)
        filled[~column.blank] = found
        return filled

    def _name_views(self, stored: Sequence[str] | None) -> None:
        seen = set(self._seen["view"])
        if not (stored or self.options.views):
            require_no_slip(self._seen["view"], "view", "--views", self.file)
        numbers = not stored and all(text.isdecimal() for text in seen)
        if numbers:
            count = max([2, *(int(text) + 1 for text in seen)])
            self.views = view_names(len(self.options.views or ()) or count, self)
        else:
            usual = (views for views in (NOVA_VIEWS, WIRE_VIEWS) if seen <= set(views))
            names = stored or self.options.views or next(usual, sorted(seen))
            self.views = view_names(len(names), self, names)
        self._views = (Labels.numbered if numbers else Labels.named)(stored or self.views)
        if (self._views.of_distinct(list(seen)) < 0).any():
            raise self.file.error(
                f"has the views {_some(seen)}, but expected {_some(self.views)}; "
                f"name them with --views"
            )

    def _name_classes(self, stored: Sequence[str] | None) -> None:
        seen = set(self._seen["label"]) - {str(NONE), ""}
        if not (stored or self.options.classes):
            require_no_slip(self._seen["label"], "label", "--classes", self.file)
        # Numbers could be NOvA's codes or class numbers, so they are only named as themselves.
        found = sorted(seen, key=lambda text: (int(text) if is_whole(text) else 0, text))
        usual = "label" in self._names and seen <= set(NOVA_CLASSES)
        labels = Labels.named(stored or (NOVA_CLASSES if usual else found))
        self._labels = labels.chosen(self, any_word=not all(map(is_whole, seen)))
        self.classes = self._labels.classes
        self.stores_classes = labels.classes != NOVA_CLASSES
        spelled = seen | {name.casefold() for name in (*labels.classes, *NOVA_CLASSES)}
        self.unmatched_classes = frozenset(
            w
            for w in self.options.class_labels()
            if w.casefold() not in spelled and not is_whole(w)
        )
        self.drops_labels = bool((self._labels.of_distinct(list(seen)) == NONE).any())
        unknown = [text for text in seen if self._labels.of_distinct([text])[0] < NONE]
        if unknown or len(self.classes) > MAX_CLASSES:
            raise self.file.error(
                f"has the labels {_some(unknown or seen)}, which do not fit its classes, of which "
                f"there may be {MAX_CLASSES}; name them with --classes"
            )


def _some(texts: Any) -> str:
    return ", ".join(sorted(texts)[:12]) + (", ..." if len(texts) > 12 else "")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
