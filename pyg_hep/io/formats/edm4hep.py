"""EDM4hep and EDM4eic ROOT files: collections of calorimeter hits in the tree `events`."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.errors import require_extra
from pyg_hep.geometry import FreeCells
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.numbers import as_floats, as_integers
from pyg_hep.io.options import ReadOptions
from pyg_hep.io.particles import from_vectors
from pyg_hep.io.reader import Reader

__all__ = ["Edm4hepFile"]

_FIELDS = "energy", "position.x", "position.y", "position.z", "cellID"
_STATUS = "MCParticles.generatorStatus"
_MOMENTUM = tuple(f"MCParticles.momentum.{axis}" for axis in "xyz")
_CODE = "MCParticles.PDG"
_HEADER = {"run": "EventHeader.runNumber", "evt": "EventHeader.eventNumber"}
_SCAN_EVENTS = 4096
_FIRST_SCAN = 16


class Edm4hepFile(Reader):
    """Some collections repeat the same energy, so the user names those to read.

    Showers have a momentum and angles only if every event has exactly one generated particle.
    """

    format = "EDM4hep"
    geometry = FreeCells()

    @classmethod
    def recognizes(cls, file: InputFile) -> bool:
        """It is a ROOT file."""
        return file.read_bytes(0, 5) == b"root\0"

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.reporting_damage():
            tree = self._tree()
            is_tree = tree.classname == "TTree"
            names = set(tree.keys(full_paths=not is_tree))
            entries = int(tree.num_entries)
        self._collections = self._choose(names)
        self.count_hits(entries, _SCAN_EVENTS, self._count)
        has_particles = names >= {_STATUS, *_MOMENTUM}
        self._events = self._particles(entries, _CODE in names) if has_particles else {}
        for name, branch in _HEADER.items():
            if branch in names:
                counts, numbers = self._flat(branch, 0, entries)
                if (counts == 1).all():
                    self._events[name] = as_integers(numbers, branch, file)

    def read(self, first: int, last: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Each event's cells, collection after collection. `collection_id` indexes the option."""
        parts = []
        for number, collection in enumerate(self._collections):
            read = [self._flat(f"{collection}.{field}", first, last) for field in _FIELDS]
            if not all(np.array_equal(counts, read[0][0]) for counts, _ in read):
                raise self.file.error(f"the branches of {collection} differ in length")
            energy, x, y, z, cell = (values for _, values in read)
            if cell.dtype.kind == "f":
                cell = as_integers(cell, f"{collection}.cellID", self.file)
            event = np.repeat(np.arange(last - first), read[0][0])
            pos = as_floats(np.column_stack([x, y, z]))
            parts.append((event, pos, as_floats(energy), cell.astype(np.int64), 0 * event + number))
        event, *columns = map(np.concatenate, zip(*parts, strict=True))
        if len(parts) > 1:
            order = np.argsort(event, kind="stable")
            columns = [column[order] for column in columns]
        hits = dict(zip(("pos", "x", "cell_id", "collection_id"), columns, strict=True))
        return {name: column[first:last] for name, column in self._events.items()}, hits

    def _choose(self, names: set[str]) -> tuple[str, ...]:
        stems = (name.removesuffix(".cellID") for name in names if name.endswith(".cellID"))
        offered = sorted(s for s in stems if names >= {f"{s}.{field}" for field in _FIELDS})
        # Trees that uproot wrote have a counter for each branch, with an n before its name.
        offered = [s for s in offered if not (s.startswith("n") and s[1:] in offered)]
        wanted = self.options.collections or (tuple(offered) if len(offered) == 1 else ())
        missing = [name for name in wanted if name not in offered]
        if missing or not wanted:
            fields = ", ".join(_FIELDS)
            cause = f"has no collection {missing[0]} with {fields}; " if missing else ""
            raise self.file.error(
                f"{cause}choose with --collections among its calorimeter hits: "
                f"{', '.join(offered) or 'none has ' + fields}"
            )
        return wanted

    def _count(self, first: int, last: int) -> NDArray:
        return np.sum([self._flat(f"{c}.energy", first, last)[0] for c in self._collections], 0)

    def _particles(self, entries: int, has_codes: bool) -> dict[str, NDArray]:
        vectors = [np.empty((0, 3))]
        codes = [np.empty(0, np.int64)]
        first = 0
        step = _FIRST_SCAN
        while first < entries:
            rows = first, min(first + step, entries)
            counts, status = self._flat(_STATUS, *rows)
            generated = np.flatnonzero(status == 1)
            event = np.searchsorted(counts.cumsum(), generated, "right")
            if not np.array_equal(event, np.arange(len(counts))):
                return {}
            with self.file.reporting_damage():
                columns = [self._flat(name, *rows)[1][generated] for name in _MOMENTUM]
                if has_codes:
                    codes.append(self._flat(_CODE, *rows)[1][generated])
            vectors.append(np.column_stack(columns))
            # An event may list thousands of particles, so the step follows their number.
            first = rows[1]
            step = max(len(counts) * (1 << 21) // len(status), 1)
        particles = from_vectors(np.concatenate(vectors))
        return particles | {"pdg": np.concatenate(codes)} if has_codes else particles

    def _flat(self, name: str, first: int, last: int) -> tuple[NDArray, NDArray]:
        """The entries of a branch in each event, and all their values."""
        with self.file.reporting_damage():
            tree = self._tree()
            rows = {"entry_start": first, "entry_stop": last}
            if tree.classname == "TTree":
                lists = self.file.hold(("branch", name), lambda: tree[name]).array(**rows)
            else:  # an RNTuple's dots may be nesting, or a part of the name
                lists = tree.arrays(filter_name=name, **rows)
                while lists.fields:
                    lists = lists[lists.fields[0]]
            # Awkward's own `num` and `flatten` would take longer than the reading.
            layout = (lists[:, None] if lists.ndim == 1 else lists).layout
            layout = (layout.to_RegularArray() if layout.is_numpy else layout).to_ListOffsetArray64(
                True
            )
            counts = np.diff(layout.offsets.data)
            values = np.asarray(layout.content.to_backend_array())[: counts.sum()]
        if values.dtype.kind not in "iuf" or values.ndim != 1 or len(counts) != last - first:
            raise self.file.error(f"{name} is not a list of numbers for each event")
        return counts, values

    def _tree(self) -> Any:
        return self.file.hold("tree", partial(_open_tree, self.file))


def _open_tree(file: InputFile) -> Any:
    require_extra("edm4hep", f"{file.path}: reading ROOT files", "uproot")
    import uproot

    # The default source starts threads, which a DataLoader's fork would lose.
    root = uproot.open({file.absolute: None}, handler=uproot.MemmapSource, array_cache=None)
    if root.file.fEND > file.absolute.stat().st_size:
        raise file.error(f"the file is truncated: it should have {root.file.fEND:,} bytes")
    if "events" not in root:
        found = ", ".join(root.keys(cycle=False, recursive=False)[:8]) or "nothing"
        raise file.error(f"expected the tree events, but it holds {found}")
    return root["events"]
