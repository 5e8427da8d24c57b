"""What an output records, what it may replace, and what may be scored with it."""

import csv
import resource
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

import pyg_hep
from pyg_hep import InputError
from pyg_hep.cli import main
from tests.helpers import python, read, sample_columns, small_generator, small_segmenter, write
from tests.io.toys import needs_tables


@pytest.fixture
def events(tmp_path):
    return write(tmp_path / "events.h5", sample_columns("nova", 8))


@pytest.fixture
def showers(tmp_path):
    return write(tmp_path / "showers.h5", sample_columns("calorimeter", 9))


def test_truth_in_another_order_is_refused(events, tmp_path):
    found, columns = pyg_hep.predict(events, tmp_path / "p.h5"), read(events)
    event, pixel = columns["cvnmap_index"].astype(int).T
    order = np.lexsort((-pixel, event))
    other = write(tmp_path / "b.h5", {name: rows[order] for name, rows in columns.items()})
    with pytest.raises(InputError, match="event 0 are for other hits, or hits in another order"):
        pyg_hep.evaluate(other, found)


def test_only_complete_arrays_of_showers_join_and_they_join_in_order(showers, tmp_path):
    def share(job, jobs, name=None):
        path = tmp_path / (name or f"{job}of{jobs}.h5")
        return pyg_hep.generate(path, like=showers, job=(job, jobs))

    for wrong in [share(0, 3), share(2, 3)], [share(0, 2), share(1, 3), share(1, 2)]:
        with pytest.raises(InputError, match="one file from each job of its array, but got"):
            pyg_hep.open_dataset(wrong)
    with pytest.raises(InputError, match="got the jobs 0/3;"):
        pyg_hep.evaluate(showers, tmp_path / "0of3.h5")
    assert len(pyg_hep.open_dataset(tmp_path / "0of3.h5")) == 3
    for job in range(12):  # some have no shower, and 10 is sorted before 2
        share(job, 12, f"part{job}.h5")
    joined = pyg_hep.open_dataset(tmp_path / "part*.h5").columns(range(9))
    assert np.array_equal(joined.events["momentum"], read(showers)["cluster"][:, 0])


def test_results_of_two_models_are_not_scored_as_one(events, showers, tmp_path):
    for job in range(2):
        pyg_hep.predict(events, tmp_path / f"p{job}.h5", small_segmenter("gat"), job=(job, 2))
        pyg_hep.generate(
            tmp_path / f"g{job}.h5", small_generator("showers"), like=showers, seed=job
        )
    for truth, pattern in (events, "p?.h5"), (showers, "g?.h5"):
        with pytest.raises(InputError, match=r"1\.h5: is from another model than"):
            pyg_hep.evaluate(truth, tmp_path / pattern)


def test_showers_cannot_be_told_from_themselves_shuffled(tmp_path):
    columns, order = sample_columns("calorimeter", 150), np.random.default_rng(0).permutation(150)
    truth = write(tmp_path / "a.h5", columns)
    shuffled = write(tmp_path / "b.h5", {name: rows[order] for name, rows in columns.items()})
    scores = pyg_hep.evaluate(truth, shuffled)["generators"]["b"]
    for classifier in "voxel_classifier", "strong_classifier", "track_classifier":
        assert scores[classifier]["auc"] == pytest.approx(0.5, abs=0.02)


def test_two_runs_differ_and_each_stores_the_seed_that_repeats_it(tmp_path):
    first, second = (pyg_hep.generate(tmp_path / name, momentum=9, events=3) for name in "ab")
    assert not np.array_equal(read(first)["cluster"], read(second)["cluster"])
    with h5py.File(first) as file:
        again = pyg_hep.generate(tmp_path / "c", momentum=9, events=3, seed=file.attrs["seed"])
    np.testing.assert_equal(read(again), read(first))
    with pytest.raises(InputError, match="the same seed and settings"):
        pyg_hep.open_dataset([first, again])
    model = pyg_hep.load_model("epic-showers")
    one, two = model.generate(9), model.generate(9)
    assert one["cell"].x.sum() != two["cell"].x.sum()
    assert model.generate(9, seed=int(one.seed))["cell"].x.equal(one["cell"].x)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("predict events.h5", "b.h5"),
        ("generate --momentum 9 --events 1", "b.h5"),
        ("convert events.h5 --to nova-sparse", "b.h5"),
        *(("show events.h5 --model none", f"b.{kind}") for kind in ("png", "pdf", "svg", "jpg")),
        pytest.param("convert events.h5 --to csv", "b.csv", marks=needs_tables),
        pytest.param("convert events.h5 --to parquet", "b.parquet", marks=needs_tables),
    ],
)
def test_a_command_replaces_only_its_own_kind_of_output(line, name, events, monkeypatch, capsys):
    monkeypatch.chdir(events.parent)
    command, out = [*line.split(), "--out", name], shutil.copy(events, events.with_name(name))
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert out.read_bytes() == events.read_bytes()
    assert main([*command, "--overwrite"]) == main(command) == 0


def test_other_calls_keep_other_files_too(events, tmp_path):
    found = pyg_hep.predict(events, tmp_path / "p.h5")
    for name in "metrics.json", "notes", "config.yaml":
        (tmp_path / name).write_text("{}")
    for call in (
        lambda: pyg_hep.evaluate(events, found, tmp_path),
        lambda: pyg_hep.export_onnx(tmp_path / "notes"),
        lambda: pyg_hep.simulate("nova", 1, found),
        lambda: pyg_hep.generate(found, momentum=9, events=1),
        lambda: pyg_hep.save_model(small_segmenter("gat"), tmp_path / "notes"),
        lambda: pyg_hep.predict(events, tmp_path / "config.yaml"),
    ):
        with pytest.raises(InputError, match=r"is not an output of|this output is HDF5"):
            call()
    with pytest.raises(InputError, match="is an input"):
        pyg_hep.predict(events, events, overwrite=True)


@pytest.mark.parametrize(("name", "cause"), [("x.root", r"HDF5, not \.root"), ("new/", "a folder")])
def test_a_name_that_promises_something_else_is_refused(events, name, cause):
    with pytest.raises(InputError, match=cause):
        pyg_hep.predict(events, f"{events.parent}/{name}")
    assert list(events.parent.iterdir()) == [events]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "generate --momentum 20 --events 400 --out out.h5",
        "convert NOVA --to nova-sparse --out out.h5",
        "predict NOVA --out out.h5",
        "train gat --data NOVA --steps 1 --out out",
        pytest.param("convert NOVA --to csv --out out.csv", marks=needs_tables),
        pytest.param("convert NOVA --to parquet --out out.parquet", marks=needs_tables),
    ],
)
def test_a_full_disk_is_one_line_and_leaves_no_scraps(line, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    words = [pyg_hep.sample_path("nova") if word == "NOVA" else word for word in line.split()]
    result = python("-m", "pyg_hep", *words, "--quiet", cwd=tmp_path, preexec_fn=limit)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert result.stderr.startswith("error: ") and "out" in result.stderr  # noqa: PT018
    assert "cannot be written (file too large)" in result.stderr
    left = {path.name for path in tmp_path.rglob("*")}
    assert left <= ({"out", "run.json", "config.yaml"} if "train" in line else set())


def test_a_file_that_is_still_being_written_is_refused(showers):
    script = "import h5py, sys; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, showers], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="another program is still writing it"):
            pyg_hep.open_dataset(showers)
        writer.communicate(b"\n")
    assert len(pyg_hep.open_dataset(showers)) == 9


def test_splitting_every_hit_off_does_not_flatter(events, tmp_path):
    from sklearn.metrics import adjusted_rand_score

    truth = pyg_hep.open_dataset(events).columns(range(8))
    true, event = truth.hits["prong"], truth.event
    sizes = np.unique((event << 32 | true)[true >= 0], return_counts=True)[1]
    for guess in np.arange(len(true)), np.where(np.arange(len(true)) % 5, true // 2, -1):
        columns = {"class_probability": np.ones((len(true), 6)), "prong": guess}
        classes = list(pyg_hep.open_dataset(events).classes)
        scores = pyg_hep.evaluate(events, write(tmp_path / "p.h5", columns, classes=classes))
        own = [(event == number) & (true >= 0) for number in range(8)]
        expected = np.mean([adjusted_rand_score(true[rows], guess[rows]) for rows in own])
        assert scores["adjusted_rand_index"] == pytest.approx(expected)
        if guess[0] == 0:
            assert scores["completeness"] == pytest.approx((1 / sizes).mean())
    assert list(scores).index("completeness") < list(scores).index("segmentation_accuracy")


def test_evaluate_keeps_figures_that_it_did_not_draw(events, tmp_path):
    found, mine = pyg_hep.predict(events, tmp_path / "p.h5"), tmp_path / "confusion.png"
    mine.write_text("mine")
    with pytest.raises(InputError, match=r"confusion\.png: exists, and is not an output"):
        pyg_hep.evaluate(events, found, tmp_path)
    assert mine.read_text() == "mine"


def test_a_longer_run_with_the_same_seed_repeats_the_shorter(tmp_path):
    def run(name, momentum, events, job=(0, 1)):
        return pyg_hep.generate(tmp_path / name, momentum=momentum, events=events, seed=0, job=job)

    short, shares = run("a", 9, 2), [run(f"s{job}", 9, 2, (job, 2)) for job in range(2)]
    assert len(pyg_hep.open_dataset(shares)) == 2
    for repeats in [run("b", 9.0, 3)], shares:
        with pytest.raises(InputError, match="the same seed and settings"):
            pyg_hep.open_dataset([short, *repeats])


def test_the_origin_that_another_tool_wrote_is_not_ours_to_read(tmp_path):
    paths = [write(tmp_path / name, sample_columns("nova", 2)) for name in ("a.h5", "b.h5")]
    for path in paths:
        with h5py.File(path, "r+") as file:
            file.attrs["origin"] = "near detector"
    assert len(pyg_hep.open_dataset(paths)) == 4


@needs_tables
@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_a_table_that_the_user_has_saved_is_theirs(events, quoting, tmp_path):
    pyg_hep.convert(events, path := tmp_path / "hits.csv", "csv")
    rows = list(csv.reader(path.read_text().splitlines()))
    assert rows[0][0] == "event"
    assert rows[0][-6:] == ["view", "plane", "cell", "value", "label", "prong"]
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=quoting).writerows(rows)
    with pytest.raises(InputError, match="is not an output of convert"):
        pyg_hep.convert(events, path, "csv")


def test_evaluate_never_deletes_a_figure_that_it_did_not_draw(events, tmp_path):
    found = pyg_hep.predict(events, tmp_path / "p.h5")
    pyg_hep.evaluate(events, found, tmp_path)
    (tmp_path / "energy.png").write_text("mine")
    with pytest.raises(InputError, match=r"energy\.png: exists, and is not an output"):
        pyg_hep.evaluate(events, found, tmp_path)
    pyg_hep.evaluate(events, found, tmp_path, overwrite=True)
    assert (tmp_path / "energy.png").read_text() == "mine"


@needs_tables
def test_a_parquet_file_that_the_user_has_changed_is_theirs(events, tmp_path):
    from pyarrow import parquet

    pyg_hep.convert(events, path := tmp_path / "hits.parquet", "parquet")
    parquet.write_table(parquet.read_table(path).slice(3), path)
    with pytest.raises(InputError, match="is not an output of convert"):
        pyg_hep.convert(events, path, "parquet")
