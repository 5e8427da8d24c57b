"""Writes hits and cells in every layout, with the bare libraries and none of the package's code.

Hits are columns with a row a hit: event (from 0, rising), view, along (the shared axis), across,
value, code (NOvA's label) and prong (from 1). Cells have event, energy, x, y and z, beside an array
(showers, 3) of momentum, theta and phi.
"""

import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray]

CLASS_NAMES = np.array(["background", "electron", "muon", "proton", "", "pion", "", "photon"])
PARTICLE_CODES = np.array([0, 11, 13, 2212, 2112, 211, 111, 22])
ORIGIN, PITCH = np.array([-2700, -2700, 3821.5]), np.array([100, 100, 23.4])


def hdf5(path: Path, datasets: Columns, compressed: bool = True) -> Path:
    """Compressed in chunks of whole rows, as experiments save them."""
    with h5py.File(path, "w") as file:
        for name, rows in datasets.items():
            chunks = (min(max((1 << 15) // max(rows[:1].size, 1), 1), len(rows)), *rows.shape[1:])
            packing = {"chunks": chunks, "compression": 1} if compressed and rows.size else {}
            file.create_dataset(name, data=rows, **packing)
    return path


def _per_hit(hits: Columns) -> Columns:
    names = {"value": "cvnmap_value", "code": "cvnmap_label", "prong": "cvnmap_object"}
    return {name: hits[key].astype(np.uint8) for key, name in names.items()}


def nova_sparse(hits: Columns) -> Columns:
    """Two views of 100 by 80."""
    pixel = hits["view"] * 8000 + hits["along"] * 80 + hits["across"]
    return {"cvnmap_index": np.c_[hits["event"], pixel].astype(np.uint32), **_per_hit(hits)}


def dune_sparse(hits: Columns) -> Columns:
    """Three views of 350 by 350."""
    index = np.c_[hits["event"], hits["view"], hits["across"], hits["along"]].astype(np.uint32)
    shape = np.array([hits["event"].max() + 1, 3, 350, 350])
    return {"cvnmap_index": index, "cvnmap_shape": shape, **_per_hit(hits)}


def dense(hits: Columns, name: str, shape: tuple[int, int, int]) -> NDArray:
    """One column as maps. Three views have the shared axis last."""
    maps = np.zeros((hits["event"].max() + 1, *shape), np.uint8)
    sides = (hits["along"], hits["across"])[:: 1 if shape[0] == 2 else -1]
    maps[hits["event"], hits["view"], *sides] = hits[name]
    return maps


def nova_native(hits: Columns) -> Columns:
    """Pairs of slices share their `evt`."""
    names = {"cvnmap": "value", "cvnlabmap": "code", "cvnobjmap": "prong"}
    found = {name: dense(hits, key, (2, 100, 80)).reshape(-1, 16000) for name, key in names.items()}
    row = np.arange(len(found["cvnmap"]), dtype=np.uint32)[:, None]
    found |= {"run": 0 * row + 9, "subrun": 0 * row, "cycle": 0 * row}
    found |= {"evt": row // 2, "subevt": row % 2}
    return {f"rec.training.cvnmaps/{name}": rows for name, rows in found.items()}


def numl(hits: Columns) -> Columns:
    """A particle for each prong and code, and a smaller second deposit in every third hit."""
    event = hits["event"]
    key = np.c_[0 * event + 5, event // 50, event].astype(np.int32)
    hit_id = np.arange(len(event)) - np.searchsorted(event, event)
    track = hits["prong"].astype(np.int64) * 8 + hits["code"]
    lit = np.flatnonzero(hits["prong"])
    rows = np.sort(np.r_[lit, lit[::3]])
    second = np.r_[rows[:-1] == rows[1:], False][: len(rows)]
    own = lit[np.unique(event[lit].astype(np.int64) << 20 | track[lit], return_index=True)[1]]
    tables = {
        "hit": {"event_id": key, "hit_id": hit_id, "local_plane": hits["view"]},
        "edep": {"event_id": key[rows], "hit_id": hit_id[rows], "g4_id": track[rows] + 8 * second},
        "particle": {"event_id": key[own], "g4_id": track[own], "parent_id": 0 * own},
    }
    tables["hit"] |= {"local_wire": hits["across"], "local_time": hits["along"].astype(np.float32)}
    tables["hit"] |= {"integral": hits["value"].astype(np.float32), "rms": np.ones(len(event), "f")}
    tables["edep"]["energy"] = np.where(second, 0.1, 1).astype(np.float32)
    tables["particle"]["type"] = PARTICLE_CODES[hits["code"][own]]
    return {
        f"{table}_table/{name}": (c if c.dtype.kind == "f" else c.astype("i4")).reshape(len(c), -1)
        for table, columns in tables.items()
        for name, c in columns.items()
    }


def zlib_images(folder: Path, hits: Columns) -> list[Path]:
    """A file an event."""
    paths = []
    for number in range(hits["event"].max() + 1):
        own = {name: column[hits["event"] == number] for name, column in hits.items()}
        own["event"] *= 0
        paths.append(folder / f"event{number:05}.gz")
        paths[-1].write_bytes(zlib.compress(dense(own, "value", (3, 500, 500)).tobytes()))
    return paths


def hit_table(hits: Columns, views: tuple[str, ...] = ("xz", "yz")) -> Columns:
    """Views and classes by name, and prongs from 0."""
    return {
        "event": hits["event"],
        "view": np.array(views)[hits["view"]],
        "plane": hits["along"],
        "cell": hits["across"],
        "value": hits["value"],
        "label": CLASS_NAMES[hits["code"]],
        "prong": hits["prong"].astype(np.int64) - 1,
    }


def table(path: Path, columns: Columns) -> Path:
    """As CSV or as Parquet, by the name's ending."""
    import pyarrow
    from pyarrow import csv, parquet

    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(pyarrow.table(columns), path)
    return path


def _padded(cells: Columns, showers: int, *columns: NDArray) -> NDArray:
    slot = np.arange(len(cells["event"])) - np.searchsorted(cells["event"], cells["event"])
    rows = np.zeros((showers, max(slot.max(initial=0) + 1, 200), len(columns)), np.float32)
    rows[cells["event"], slot] = np.column_stack(columns)
    return rows


def _cluster(cells: Columns, particles: NDArray) -> NDArray:
    totals = (np.bincount(cells["event"], w, len(particles)) for w in (cells["energy"], None))
    return np.column_stack([particles[:, :2], *totals]).astype(np.float32)


def _positions(cells: Columns) -> NDArray:
    return np.column_stack([cells[axis] for axis in "xyz"])


def epic_cells(cells: Columns, particles: NDArray) -> Columns:
    """With a mask."""
    columns = cells["energy"], *_positions(cells).T, np.ones(len(cells["x"]))
    return {
        "hcal_cells": _padded(cells, len(particles), *columns),
        "cluster": _cluster(cells, particles),
    }


def epic_generated(cells: Columns, particles: NDArray) -> Columns:
    """With log10 of the energy."""
    rows = _padded(cells, len(particles), np.log10(cells["energy"]), *_positions(cells).T)
    return {"cell_features": rows, "cluster_features": _cluster(cells, particles)}


def epic_images(cells: Columns, particles: NDArray) -> Columns:
    """Summed in voxels of 5 by 5 by 5 cells."""
    x, y, z = (((_positions(cells) - ORIGIN) / PITCH).round().astype(int) // 5).T
    images = np.zeros((len(particles), 11, 11, 11), np.float32)
    np.add.at(images, (cells["event"], z, x, y), cells["energy"])
    return {"calo_images": images, "cluster": particles[:, :2].astype(np.float32)}


def _cell_ids(cells: Columns) -> NDArray:
    """They rise along each event's rows, and are past the range of int64."""
    slot = np.arange(len(cells["event"])) - np.searchsorted(cells["event"], cells["event"])
    return np.uint64(2**63 + 5) + slot.astype(np.uint64)


def _vectors(particles: NDArray) -> NDArray:
    momentum, (theta, phi) = particles[:, :1], np.radians(particles[:, 1:].T)
    return momentum * np.c_[np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)]


def step2point(cells: Columns, particles: NDArray, steps: int = 3) -> Columns:
    """Each cell as several equal steps about its centre, in random order."""
    rows = np.repeat(np.arange(len(cells["x"])), steps)
    shift = np.tile(np.arange(steps) - (steps - 1) / 2, len(cells["x"]))[:, None]
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), cells["event"][rows]))
    rows, shift = rows[order], shift[order]
    return {
        "steps/event_id": cells["event"][rows].astype(np.int32),
        "steps/energy": (cells["energy"][rows] / steps).astype(np.float32),
        "steps/position": (_positions(cells)[rows] + shift).astype(np.float32),
        "steps/cell_id": _cell_ids(cells)[rows],
        "primary/event_id": np.arange(len(particles), dtype=np.int32),
        "primary/pdg": np.full(len(particles), 211, np.int32),
        "primary/momentum": _vectors(particles).astype(np.float32),
    }


def edm4hep(cells: Columns, particles: NDArray) -> dict[str, Any]:
    """The branches of the collection `Hits`, and of one generated particle an event."""
    import awkward

    sizes, one = np.bincount(cells["event"], minlength=len(particles)), np.ones(len(particles), int)
    fields = {f"position.{axis}": cells[axis].astype(np.float32) for axis in "xyz"}
    fields |= {"energy": cells["energy"].astype(np.float32), "cellID": _cell_ids(cells)}
    own = {f"momentum.{a}": v.copy() for a, v in zip("xyz", _vectors(particles).T, strict=True)}
    own["PDG"] = 211 * one.astype(np.int32)
    own["generatorStatus"] = one.astype(np.int32)
    branches = {f"Hits.{name}": awkward.unflatten(rows, sizes) for name, rows in fields.items()}
    return branches | {f"MCParticles.{n}": awkward.unflatten(rows, one) for n, rows in own.items()}


def root(path: Path, branches: dict[str, Any], basket_events: int = 256) -> Path:
    """A TTree `events`."""
    import uproot

    with uproot.recreate(path) as file:
        tree = file.mktree("events", {name: rows.type.content for name, rows in branches.items()})
        for first in range(0, len(next(iter(branches.values()))), basket_events):
            tree.extend({n: rows[first : first + basket_events] for n, rows in branches.items()})
    return path


def binning_xml(path: Path, layers: list[tuple[list[float], int]], pid: int = 22) -> Path:
    """From each layer's radial edges and its number of sectors."""
    rows = "".join(
        f'<Layer id="{n}" r_edges="{",".join(map(str, edges))}" n_bin_alpha="{sectors}"/>'
        for n, (edges, sectors) in enumerate(layers)
    )
    path.write_text(f'<Bins><Bin pid="{pid}" etaMin="0" etaMax="130">{rows}</Bin></Bins>')
    return path


def calo_challenge(layers: list[tuple[list[float], int]], showers: int, seed: int = 0) -> Columns:
    """Toy showers in MeV, whose quanta thin out with the ring, and rise and fall with depth."""
    random = np.random.default_rng(seed)
    depth = np.linspace(0.5, 6, len(layers))
    mean = np.concatenate(
        [
            np.tile(z * np.exp(-z - 0.7 * np.arange(len(edges) - 1)), sectors) / sectors
            for z, (edges, sectors) in zip(depth, layers, strict=True)
        ]
    )
    energy = 1000 * 100 ** random.random((showers, 1))
    quanta = random.poisson(mean / mean.sum() * energy * len(mean) / 1e5)
    voxels = random.gamma(quanta + 1e-9, 5e4 / len(mean)) * (quanta > 0)
    return {"showers": voxels.astype(np.float32), "incident_energies": energy.astype(np.float32)}
