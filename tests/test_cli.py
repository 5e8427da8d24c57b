import json
import os
import shutil

import numpy as np
import pytest
import yaml

import pyg_hep
from pyg_hep.cli import main
from tests.helpers import GENERATORS, ROOT, SEGMENTERS, python, read, sample_columns, write


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    return main(command.split())


def test_segmentation_from_training_to_scores(tmp_path, capsys):
    columns = sample_columns("nova", 10)
    write("in.h5", columns)
    (tmp_path / "small.yaml").write_text(yaml.safe_dump({"segmenter": SEGMENTERS["gat"]}))
    assert run("info in.h5") == 0
    assert f"{len(columns['cvnmap_value']):,}" in capsys.readouterr().out
    assert run("train small.yaml --data in.h5 --out run --minutes 0.01 --threads 1 --seed 2") == 0
    assert run("predict in.h5 --out p.h5 --model run --batch-size 3") == 0
    assert run("show in.h5 --event 9 --model run --out e.png") == 0
    assert run("evaluate in.h5 p.h5 --out scores") == 0
    auc = json.loads((tmp_path / "scores/metrics.json").read_text())["ovr_auc"]
    assert auc == pyg_hep.evaluate("in.h5", "p.h5")["ovr_auc"]
    assert f"{auc:.4f}" in capsys.readouterr().out


def test_showers_from_training_to_scores(tmp_path, capsys):
    write("in.h5", sample_columns("calorimeter", 20))
    (tmp_path / "small.yaml").write_text(yaml.safe_dump({"generator": GENERATORS["fpcd-paper"]}))
    assert run("info in.h5") == run("show in.h5") == 0
    assert run("train small.yaml --data in.h5 --out run --epochs 1") == 0
    assert run("generate --out a.h5 --like in.h5 --model run") == 0
    particle = "--momentum 20 --theta 17 --phi -30 --events 3"
    assert run(f"generate --out b.h5 {particle} --steps 4 --model epic-fpcd") == 0
    assert run(f"generate --out b.h5 {particle}") == 0
    assert read("b.h5")["cluster"][:, :2].tolist() == [[20, 17]] * 3
    assert read("b.h5")["phi"].tolist() == [-30] * 3
    assert run("evaluate in.h5 a.h5 b.h5") == 0
    assert "Geant4, half against half" in capsys.readouterr().out


def bad_files(folder):
    columns, raw = sample_columns("nova", 3), pyg_hep.sample_path("nova").read_bytes()
    index, value = columns["cvnmap_index"], columns["cvnmap_value"]
    (folder / "cut.h5").write_bytes(raw[: len(raw) // 2])
    (folder / "text.h5").write_text("event,pixel")
    write("other.h5", {"things": [1]})
    write("short.h5", columns | {"cvnmap_value": value[1:]})
    write("pixel.h5", columns | {"cvnmap_index": np.r_[[[0, 16000]], index[1:]]})
    write("nan.h5", columns | {"cvnmap_value": np.r_[np.nan, value[1:]]})
    pyg_hep.predict(write("good.h5", columns), "good_p.h5", progress=False)
    return {
        "missing.h5": "no such file",
        "cut.h5": "truncated",
        "text.h5": "it is not HDF5",
        "other.h5": "not a file of events",
        "short.h5": "unequal length",
        "pixel.h5": "outside the 2 x 100 x 80 map",
        "nan.h5": "NaN",
    }


@pytest.mark.parametrize(
    "command",
    [
        "info {}",
        "show {} --out new/e.png",
        "predict {} --out new/p.h5",
        "evaluate {} good_p.h5 --out new",
        "train hpst --data {} --out new",
    ],
)
def test_a_bad_file_gets_one_line_and_leaves_no_output(tmp_path, capsys, command):
    causes = bad_files(tmp_path)
    before = set(tmp_path.iterdir())
    for name, cause in causes.items():
        assert run(command.format(name)) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith(f"error: {name}: ")
        assert cause in line
        assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict in.h5 --out ./in.h5", "is an input"),
        ("predict in.h5 --out new/../in.h5", "is an input"),
        ("evaluate calo.h5 calo.h5 ./calo.h5", "listed twice"),
        ("predict in.h5 --out link.h5", "is an input"),
        ("generate --like calo.h5 --out calo.h5", "is an input"),
        ("predict in.h5 --out .", "is a folder"),
        ("predict in.h5 --out in.h5/p.h5", "cannot be written"),
        ("predict in.h5 --out p.h5 --model nova", "no such model; the bundled ones are"),
        ("generate --out g.h5 --momentum 20 --events 3 --steps 4", "steps are for a diffusion"),
        ("export --out m.onnx --steps 4", "nova-hpst: steps are for a diffusion model"),
        ("predict in.h5 --out p.h5 --model epic-fpcd", "cannot segment events"),
        ("predict calo.h5 --out p.h5", "holds showers"),
        ("generate --like in.h5 --out g.h5", "holds multi-view events"),
        ("generate --momentum 10 --out g.h5", "--momentum needs --events"),
        ("generate --momentum 200 --events 1 --out g.h5", "1 to 125 GeV"),
        ("evaluate in.h5 in.h5", "not a prediction file"),
        ("evaluate calo.h5 in.h5", "holds multi-view events"),
        ("show in.h5 --event 400", "has 400 events"),
        ("show in.h5 --out e.txt", "ends in .png"),
        ("train hpts --data in.h5 --out run", "no such config"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(tmp_path, capsys, command, message):
    shutil.copy(pyg_hep.sample_path("nova"), "in.h5")
    shutil.copy(pyg_hep.sample_path("calorimeter"), "calo.h5")
    os.link("in.h5", "link.h5")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(command) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("module", "absent"),
    [("cli", ["torch", "numpy"]), ("nn", ["lightning", "h5py", "matplotlib", "geant4_pybind"])],
)
def test_imports_stay_light(module, absent):
    code = f"import sys, pyg_hep.{module}; print([m for m in {absent} if m in sys.modules])"
    assert python("-c", code, cwd=ROOT).stdout == "[]\n"


def test_info_and_convert_load_no_torch():
    commands = ["info", "a.h5"], ["convert", "a.h5", "--to", "nova-sparse", "--out", "b.h5"]
    write("a.h5", sample_columns("nova", 3))
    code = (
        f"import sys, pyg_hep.cli as c; print([*map(c.main, {commands})], 'torch' in sys.modules)"
    )
    assert python("-c", code).stdout.endswith("[0, 0] False\n")


def test_a_program_that_ends_early_leaves_a_whole_file_and_runs_exit_handlers(tmp_path):
    write("in.h5", sample_columns("nova", 3))
    handler = "atexit.register(print, 'handled')"
    code = f"import atexit, pyg_hep.cli as cli; status = cli.program(); {handler}; exit(status)"
    result = python("-c", code, "predict", "in.h5", "--out", "p.h5", "--quiet")
    assert (result.returncode, result.stdout) == (0, "wrote p.h5\nhandled\n")
    np.testing.assert_array_equal(
        read("p.h5")["prong"], read(pyg_hep.predict("in.h5", "q.h5"))["prong"]
    )


@pytest.mark.slow
def test_a_plugin_s_open_file_is_still_written_at_the_end(tmp_path):
    (tmp_path / "notes.py").write_text("log = open('log.txt', 'w')\nlog.write('loaded')\n")
    options = "--momentum 5 --events 1 --out g.h5 --plugin notes.py"
    python("-m", "pyg_hep", "generate", *options.split(), check=True)
    assert (tmp_path / "log.txt").read_text() == "loaded"


@pytest.mark.slow
def test_kernels_work_with_nowhere_to_cache_them():
    code = "import torch, pyg_hep; print(pyg_hep.ops.knn_graph(torch.eye(2), 1).tolist())"
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert python("-c", code, cwd=ROOT, env=environment).stdout == "[[1, 0], [0, 1]]\n"


def test_the_segmentation_example_with_no_arguments(tmp_path):
    result = python(ROOT / "examples/nova_segmentation.py", check=True)
    scores = json.loads((tmp_path / "nova_output/metrics.json").read_text())
    assert f"{scores['segmentation_accuracy']:.4f}" in result.stdout
    assert (tmp_path / "nova_output/event.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "sample"), [("nova_segmentation", "nova"), ("calorimeter_showers", "calorimeter")]
)
def test_the_examples_train_and_take_the_user_s_file(tmp_path, example, sample):
    script, path = ROOT / f"examples/{example}.py", write("mine.h5", sample_columns(sample, 8))
    python(script, path, "--train", path, "--minutes", 0.05, "--out", "out", check=True)
    assert (tmp_path / "out/model/model.safetensors").is_file()
    failed = python(script, "missing.h5")
    assert (failed.returncode, failed.stderr) == (1, "error: missing.h5: no such file\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "name", "auc"), [([], "showers", 0.6), (["--diffusion"], "fpcd", 0.85)]
)
def test_the_shower_example(options, name, auc, tmp_path):
    python(ROOT / "examples/calorimeter_showers.py", *options, check=True)
    scores = json.loads((tmp_path / "shower_output/metrics.json").read_text())
    assert scores["generators"][name]["strong_classifier"]["auc"] < auc


@pytest.mark.slow
def test_the_drop_in_example_learns_what_transformer_conv_does():
    rows = python(ROOT / "examples/drop_in.py", "--epochs", 5, check=True).stdout.splitlines()
    theirs, ours = (float(row.split("accuracy ")[1].split(",")[0]) for row in rows[:2])
    assert ours == pytest.approx(theirs, abs=0.03)
    assert ours > 0.5
