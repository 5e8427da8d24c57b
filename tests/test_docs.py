import re
import shlex

import pytest
import yaml

import pyg_hep
from pyg_hep.cli.parser import build_parser
from pyg_hep.io import readers
from pyg_hep.train import RunConfig
from tests.helpers import ROOT, snippets

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SLOW = {page: pytest.param(page, marks=pytest.mark.slow) for page in ROOT.glob("docs/tutorials/*")}


def name(page):
    return f"{page.parent.name}/{page.name}"


@pytest.mark.parametrize("page", [SLOW.get(page, page) for page in PAGES], ids=name)
def test_snippets_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readers, "_registered", [])
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    exec(
        "\n".join(snippets(page)), {}
    )  # those marked `py` need an exported model: see test_export.py
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_command_parses_and_every_config_loads():
    shell = "".join(text for page in PAGES for text in snippets(page, "bash"))
    shell = shell.replace("\\\n", "").replace("$SLURM_ARRAY_TASK_ID", "0")
    commands = re.findall(r"^(?:srun )?pyg-hep (.*)", shell, re.MULTILINE)
    used = {build_parser().parse_args(shlex.split(line, comments=True)).run for line in commands}
    assert len(used) == 10
    for values in (yaml.safe_load(text) for page in PAGES for text in snippets(page, "yaml")):
        RunConfig.read(values if "generator" in values else {"segmenter": {"gat": {}}} | values, "")


def test_the_citation_and_the_changelog_have_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == pyg_hep.__version__
    assert f"## {pyg_hep.__version__}" in (ROOT / "CHANGELOG.md").read_text()
