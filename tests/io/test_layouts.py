"""Every layout is written without the package, read, compared, and then damaged."""

import pickle
import zlib

import h5py
import numpy as np
import pytest
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

import pyg_hep
from benchmarks import layouts
from pyg_hep import InputError
from pyg_hep.io import event_runs
from tests.helpers import read, small_segmenter
from tests.io.toys import (
    RAGGED,
    by_place,
    expected_cells,
    expected_hits,
    needs_root,
    needs_tables,
    random_cells,
    random_hits,
    rows_of,
)

VIEWS = {"nova_sparse": 2, "nova_native": 2, "dune_sparse": 3, "numl": 3}
SHOWERS = "epic_cells", "epic_generated", "epic_images", "step2point"
HDF5 = *VIEWS, *SHOWERS, "calo_challenge"
TABLES = [pytest.param(name, marks=needs_tables) for name in ("csv", "parquet")]
ALL = *HDF5, *TABLES, pytest.param("root", marks=needs_root), "zlib"


def datasets(layout, seed):
    if layout == "calo_challenge":
        return layouts.calo_challenge(RAGGED, 6, seed)
    inputs = [random_hits(seed, VIEWS[layout])] if layout in VIEWS else random_cells(seed)
    return getattr(layouts, layout)(*inputs)


def make(layout, folder, seed=0):
    if layout in HDF5:
        return layouts.hdf5(folder / "my fïle.dat", datasets(layout, seed))
    if layout == "root":
        return layouts.root(folder / "a:b.root", layouts.edm4hep(*random_cells(seed)), 4)
    if layout == "zlib":
        return layouts.zlib_images(folder, random_hits(seed, 3, 1))[0]
    return layouts.table(folder / f"é hits.{layout}", layouts.hit_table(random_hits(seed)))


def opened(path):
    return pyg_hep.open_dataset(path, binning=layouts.binning_xml(path.with_name("b.xml"), RAGGED))


def contents(path):
    events = opened(path)
    return events.batch(range(len(events))).to_dict()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", [*VIEWS, *TABLES])
def test_hits_are_read_as_written(layout, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(event_runs, "SCAN_ROWS", 17)
    events = opened(make(layout, tmp_path, seed))
    expected = expected_hits(random_hits(seed, VIEWS.get(layout, 2)))
    if layout == "numl":
        expected[:, -1] = np.where(expected[:, -1] < 0, -1, 9 * (expected[:, -1] + 1))
    assert events.views == (("u", "v", "y") if VIEWS.get(layout) == 3 else ("xz", "yz"))
    assert np.array_equal(rows_of(events), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "layout", ["epic_cells", "epic_generated", "step2point", pytest.param("root", marks=needs_root)]
)
def test_cells_are_read_as_written(layout, seed, tmp_path):
    showers, (cells, particles) = opened(make(layout, tmp_path, seed)), random_cells(seed)
    np.testing.assert_allclose(rows_of(showers), expected_cells(cells), rtol=1e-5, atol=1e-4)
    batch = showers.batch(range(6))
    np.testing.assert_allclose(np.c_[batch.momentum, batch.theta], particles[:, :2], rtol=1e-5)
    if "cell_id" in batch["cell"]:
        assert batch["cell"].cell_id.numpy().view(np.uint64)[0] == 2**63 + 5
        np.testing.assert_allclose(batch.phi, particles[:, 2], rtol=1e-4)


def test_arrays_and_zlib_streams(tmp_path):
    hits = random_hits(0)
    names = {"value": "value", "label": "code", "prong": "prong"}
    maps = {name: layouts.dense(hits, key, (2, 100, 80)) for name, key in names.items()}
    classes = dict(background=0, muon=2, electron=1, proton=3, photon=7, pion=5)  # noqa: C408
    for events in (
        pyg_hep.open_dataset(maps, classes=classes),
        pyg_hep.open_dataset(layouts.hit_table(hits)),
    ):
        assert np.array_equal(rows_of(events), expected_hits(hits))
    assert np.array_equal(rows_of(pyg_hep.open_dataset(maps["value"])), expected_hits(hits)[:, :5])
    hits = random_hits(0, 3)
    found = rows_of(pyg_hep.open_dataset(layouts.zlib_images(tmp_path, hits)))
    assert np.array_equal(by_place(found), expected_hits(hits)[:, :5])
    (small := tmp_path / "small").write_bytes(zlib.compress(bytes(range(24))))
    with pytest.raises(InputError, match=r"holds 24 bytes.*--shape"):
        pyg_hep.open_dataset(small)
    assert pyg_hep.open_dataset(small, shape=(3, 2, 4))[0]["y"].pos[-1].tolist() == [3, 1]
    with pytest.raises(InputError, match="the arrays: expected columns of one length"):
        pyg_hep.open_dataset({"event": [1, 2], "view": [1]})


@pytest.mark.parametrize("layout", HDF5)
def test_byte_order_widths_and_column_vectors_do_not_matter(layout, tmp_path):
    def resaved(rows):
        if rows.dtype != np.uint64:
            rows = rows.astype(">f8" if rows.dtype.kind == "f" else ">i8")
        return rows[:, None] if rows.ndim == 1 else rows[:, 0] if rows.shape[1] == 1 else rows

    saved = {name: resaved(rows) for name, rows in datasets(layout, 0).items()}
    other = layouts.hdf5(tmp_path / "other.h5", saved, compressed=False)
    assert_close(contents(other), contents(make(layout, tmp_path)), atol=0, rtol=0)


@pytest.mark.parametrize("layout", ALL)
@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_same_batches(layout, context, tmp_path):
    events = opened(make(layout, tmp_path))
    expected = events.batch(range(len(events))).to_dict()
    loader = DataLoader(events, 8, num_workers=1, multiprocessing_context=context)
    assert_close(next(iter(loader)).to_dict(), expected, atol=0, rtol=0)
    copied = pickle.loads(pickle.dumps(events))
    assert_close(copied.batch(range(len(events))).to_dict(), expected, atol=0, rtol=0)


@needs_tables
def test_every_layout_gives_the_same_predictions(tmp_path):
    hits, model = random_hits(1), small_segmenter("hpst")
    order = np.lexsort((np.random.default_rng(0).random(len(hits["event"])), hits["event"]))
    mixed = {name: rows[order] for name, rows in hits.items()}
    mixed["event"] = 2**24 + 7 * mixed["event"]
    bare = {k: v for k, v in layouts.nova_sparse(mixed).items() if k[7:] in ("index", "value")}
    expected = read(pyg_hep.predict(layouts.hit_table(hits), tmp_path / "p.h5", model))
    for layout in "nova_sparse", "nova_native", "csv", "parquet", "bare":
        path = (
            layouts.hdf5(tmp_path / "b.h5", bare) if layout == "bare" else make(layout, tmp_path, 1)
        )
        found = read(pyg_hep.predict(path, tmp_path / "p.h5", model))
        rows = order if layout == "bare" else slice(None)
        assert_close(
            found["class_probability"], expected["class_probability"][rows], atol=1e-5, rtol=0
        )
        assert np.array_equal(found["prong"], expected["prong"][rows])
        if layout == "nova_native":
            assert np.array_equal(2 * found["evt"] + found["subevt"], hits["event"])
            assert set(found["prongs"]["run"]) == {9}


def outcome(path, expected):
    """The message for a damaged file, which must name it, unless nothing that is read changed."""
    try:
        found = contents(path)
        pyg_hep.info(opened(path))
    except InputError as error:
        assert str(error).startswith(str(path))  # noqa: PT017
        assert "\n" not in str(error)  # noqa: PT017
        return "refused"
    for key, rows in found.items():
        assert_close(rows, {name: expected[key][name] for name in rows})
    return "same"


@pytest.mark.parametrize("layout", [name for name in ALL if name is not TABLES[0]])
def test_a_truncated_file_is_refused(layout, tmp_path):
    whole = (path := make(layout, tmp_path)).read_bytes()
    for size in 0, 3, *np.random.default_rng(0).integers(len(whole) * 0.7, size=5):
        path.write_bytes(whole[:size])
        assert outcome(path, None) == "refused"


@pytest.mark.parametrize("layout", HDF5)
def test_a_dropped_or_misshapen_dataset_is_refused_or_does_not_matter(layout, tmp_path):
    whole, expected = datasets(layout, 0), contents(make(layout, tmp_path))
    changes = {
        "shorter": lambda rows: rows[:-1],
        "text": lambda rows: rows.astype("S8"),
        "deeper": lambda rows: np.stack([rows] * 3, axis=-1),
        "scalar": lambda rows: rows.ravel()[0],
        "dropped": None,
    }
    outcomes = []
    for name in whole.keys() - {"cvnmap_shape"}:
        for change in changes.values():
            if (name, change) == ("steps/cell_id", None):  # such a file is one of points
                continue
            damaged = {key: rows for key, rows in whole.items() if key != name}
            with h5py.File(path := tmp_path / "damaged.h5", "w") as file:
                file.update(damaged | ({name: change(whole[name])} if change else {}))
            outcomes.append(outcome(path, expected))
    assert outcomes.count("refused") > len(outcomes) / 2


@pytest.mark.parametrize("layout", HDF5)
def test_a_header_that_claims_a_huge_shape_is_refused_at_once(layout, tmp_path):
    with h5py.File(path := tmp_path / "huge.h5", "w") as file:
        for name, rows in datasets(layout, 0).items():
            shape = rows.shape if name == "cvnmap_shape" else (10**9, *rows.shape[1:])
            file.create_dataset(name, shape, rows.dtype, chunks=True)
    with pytest.raises(InputError, match=r"huge\.h5: .* claims the shape \(1000000000"):
        opened(path)


@pytest.mark.parametrize("layout", ["dune_sparse", "numl", *TABLES, "arrays"])
def test_20_000_hits_are_taken_and_50_001_refused_by_name(layout, tmp_path):
    def saved(size):
        row = np.arange(size + 3)
        hits = {"event": 7 * (row > 2), "view": row % 3, "along": row // 350, "across": row % 350}
        hits |= dict.fromkeys(("value", "code", "prong"), 0 * row + 1)
        if layout in VIEWS:
            return layouts.hdf5(tmp_path / "a.h5", getattr(layouts, layout)(hits))
        table = layouts.hit_table(hits, ("u", "v", "y"))
        return table if layout == "arrays" else layouts.table(tmp_path / f"a.{layout}", table)

    assert pyg_hep.open_dataset(saved(20_000)).sizes.tolist() == [3, 20_000]
    with pytest.raises(InputError, match=r"event (5:0:)?7 has more than 50,000 hits"):
        pyg_hep.open_dataset(saved(50_001))


def test_a_reader_of_one_s_own(tmp_path, monkeypatch):
    monkeypatch.setattr(pyg_hep.io.readers, "_registered", [])

    @pyg_hep.register_reader
    class Dots(pyg_hep.io.Reader):
        format, views = "dots", ("top",)

        @classmethod
        def recognizes(cls, file):
            return file.read_bytes(0, 4) == b"DOTS"

        def __init__(self, file, options):
            super().__init__(file, options)
            self.set_events(np.full(2, 2))

        def read(self, first, last):
            rows = np.frombuffer(self.file.read_bytes(4 + 6 * first, 6 * (last - first)), np.uint8)
            return {}, {"pos": rows.reshape(-1, 3)[:, :2], "x": rows[2::3]}

    (path := tmp_path / "a.h5").write_bytes(b"DOTS" + bytes(range(12)))
    assert rows_of(pyg_hep.open_dataset(path))[-1].tolist() == [1, 0, 9, 10, 11]
    assert pyg_hep.open_dataset(path)[0]["top"].pos.is_floating_point()
    assert pyg_hep.info(path)["format"] == "dots"


@needs_root
@pytest.mark.parametrize("nested", [True, False])
def test_an_rntuple_reads_as_the_tree_does(tmp_path, nested):
    import awkward
    import uproot

    branches = layouts.edm4hep(*random_cells(0))

    def record(stem, *names, **vectors):
        fields = {name: branches[f"{stem}.{name}"] for name in names}
        return awkward.zip(fields | vectors, depth_limit=2)

    hits = record("Hits", "cellID", "energy", position=record("Hits.position", *"xyz"))
    momentum = record("MCParticles.momentum", *"xyz")
    fields = {
        "Hits": hits,
        "MCParticles": record("MCParticles", "PDG", "generatorStatus", momentum=momentum),
    }
    with uproot.recreate(path := tmp_path / "tuple.root") as file:
        file.mkrntuple("events", awkward.Array(fields if nested else branches))
    expected = opened(make("root", tmp_path))
    assert_close(opened(path).batch([4, 2]).to_dict(), expected.batch([4, 2]).to_dict())
