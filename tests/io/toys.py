"""Seeded random events, and what a reader must give for them."""

from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks import layouts

needs_tables = pytest.mark.skipif(not find_spec("pyarrow"), reason="needs the tables extra")
needs_root = pytest.mark.skipif(not find_spec("uproot"), reason="needs the edm4hep extra")
CLASS_OF_CODE = np.array([0, 2, 1, 3, -1, 5, -1, 4])
RAGGED = [([0, 5, 10, 30], 1), ([0], 1), ([0, 2, 4, 6, 8, 12], 10), ([0, 10, 50], 4), ([0], 1)]


def random_hits(seed, views=2, events=6):
    """In the order of a dense map. Event 1 has no hit in view 0."""
    random, rows = np.random.default_rng(seed), []
    for event in range(events):
        lowest = 8000 * (event == 1)
        pixels = lowest + random.choice(8000 * views - lowest, random.integers(5, 40), False)
        rows += [(event, p // 8000, p // 80 % 100, p % 80) for p in sorted(pixels)]
    hits = dict(zip(("event", "view", "along", "across"), np.array(rows).T, strict=True))
    hits["value"] = random.integers(1, 256, len(rows))
    hits["code"] = random.choice([0, 1, 2, 3, 5, 7], len(rows))
    hits["prong"] = hits["code"]
    return hits


def random_cells(seed, showers=6):
    """On ePIC's grid. The last shower has no cell."""
    random = np.random.default_rng(seed)
    event = np.sort(random.integers(showers - 1, size=25 * showers))
    index = np.column_stack(np.unravel_index(random.choice(55**3, len(event), False), (55,) * 3))
    pos = (layouts.ORIGIN + index * layouts.PITCH).astype(np.float32)
    energy = random.uniform(0.001, 0.1, len(event)).astype(np.float32)
    particles = random.uniform([2, 16, -180], [100, 18, 180], (showers, 3)).astype(np.float32)
    return {"event": event, "energy": energy, **dict(zip("xyz", pos.T, strict=True))}, particles


def rows_of(dataset):
    """Each hit's event and columns, from the `HeteroData`, in the file's order."""
    rows = []
    for number, event in enumerate(dataset):
        own = []
        for view, store in enumerate(event[name] for name in dataset.views):
            columns = [store.hit_id, 0 * store.hit_id + view, *store.pos.T, store.x[:, 0]]
            columns += [store[name] for name in ("y", "prong") if name in store]
            own += zip(*(column.tolist() for column in columns), strict=True)
        rows += [(number, *row[1:]) for row in sorted(own)]
    return np.array(rows)


def expected_hits(hits):
    names = "event", "view", "along", "across", "value"
    return np.c_[*(hits[name] for name in names), CLASS_OF_CODE[hits["code"]], hits["prong"] - 1]


def expected_cells(cells):
    return np.c_[cells["event"], 0 * cells["event"], *(cells[n] for n in ("x", "y", "z", "energy"))]


def by_place(rows):
    return rows[np.lexsort(rows.T[3::-1])]
