"""The package as a stranger gets it: installed elsewhere, where nothing can be written."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.helpers import ROOT, python, sample_columns, write

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]

# One process runs them all, since with no cache each would compile the kernels again.
SCRIPT = """
import runpy, shlex, sys, pyg_hep
from pyg_hep.cli import main
assert pyg_hep.__file__.startswith(sys.argv[1])
for line in sys.stdin:
    name, *arguments = sys.argv = shlex.split(line)
    try:
        runpy.run_path(name, run_name="__main__") if ".py" in name else sys.exit(main(sys.argv))
    except SystemExit as stop:
        assert not stop.code, line
"""
COMMANDS = {
    "info nova.h5": None,
    "show nova.h5 --out event.png": None,
    "train gat --data nova.h5 --out run --steps 2": None,
    "predict nova.h5 --model run --out pred.h5": None,
    "evaluate nova.h5 pred.h5 --out scores": None,
    "generate --momentum 5 --events 3 --out gen.h5": None,
    "convert gen.h5 --to epic-images --out images.h5": None,
    "sweep showers --data calo.h5 --out search --trials 1 --epochs 1 --share 1": "optuna",
    "export --model epic-showers --out showers.onnx": "onnxscript",
}


def checked(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """From a wheel, and from a git URL, of the files that git does not ignore."""
    folder = tmp_path_factory.mktemp("installs")
    listed = checked("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).stdout
    for name in listed.split("\0")[:-1]:
        if (ROOT / name).exists() and not name.startswith(("tests", "benchmarks", "docs")):
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "source" / name)
    for step in "init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test":
        checked("git", *step.split(), cwd=folder / "source")
    pip = sys.executable, "-m", "pip"
    checked(*pip, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source")
    sources = {"wheel": next(folder.glob("*.whl")), "git": f"git+{(folder / 'source').as_uri()}"}
    for name, source in sources.items():
        checked(*pip, "install", "--no-deps", "--no-compile", "--target", folder / name, source)
    return folder


def test_a_wheel_and_a_git_url_install_the_same_files(installs):
    def files(folder):
        paths = (path for path in (folder / "pyg_hep").rglob("*") if path.is_file())
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    assert files(installs / "wheel") == files(installs / "git") == files(installs / "source")
    environment = os.environ | {"PYTHONPATH": str(installs / "git")}
    assert (
        python(installs / "git/bin/pyg-hep", "--version", env=environment).stdout[:7] == "pyg_hep"
    )


def test_examples_and_commands_work_with_a_read_only_install_and_home(installs, tmp_path):
    site, home = shutil.copytree(installs / "wheel", tmp_path / "site"), tmp_path / "home"
    home.mkdir()
    # Root would write anyway, unless it gives up that right.
    limited = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    lines = [line for line, extra in COMMANDS.items() if extra is None or find_spec(extra)]
    if os.environ.get("GEANT4_DATA_DIR") and find_spec("geant4_pybind"):
        lines.append("simulate nova --events 2 --out simulated.h5")
    for name, data in ("nova_segmentation", "nova.h5"), ("calorimeter_showers", "calo.h5"):
        lines.append(f"{shlex.quote(str(ROOT / 'examples' / name))}.py {data} --out {name}")
    write(tmp_path / "nova.h5", sample_columns("nova", 8))
    write(tmp_path / "calo.h5", sample_columns("calorimeter", 8))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG", "NUMBA", "MPL"))}
    environment |= {"HOME": str(home), "PYTHONPATH": str(site)}
    before = set(site.rglob("*"))
    checked("chmod", "-R", "a-w", site, home)
    try:
        command = *limited, sys.executable, "-c", SCRIPT, site
        checked(*command, input="\n".join(lines), cwd=tmp_path, env=environment)
    finally:
        checked("chmod", "-R", "u+w", site, home)
    assert (set(site.rglob("*")), list(home.iterdir())) == (before, [])
    outputs = [line.split("--out ")[1].split()[0] for line in lines[1:]]
    assert [name for name in outputs if not (tmp_path / name).exists()] == []
