"""Every example in the README and the docs runs, in order, as it is written.

Commands marked `text` need a game, a mail account or a package that conflicts with the rest.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import rollick
from rollick.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
# The page on environments is in the quick tests. The rest train whole presets.
QUICK = ("environments.md",)
COMMANDS = "rollick ", "python examples/", "kill %%"
RUNNABLE = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name not in QUICK))
    for page in PAGES
    if any(
        language in ("python", "toml") or (language == "sh" and "rollick " in code)
        for language, _, code in BLOCK.findall(page.read_text("utf-8"))
    )
]


@pytest.fixture
def shell():
    """Run a line of an example. One that ends in `&` is a server, which `kill %%` stops."""
    servers = []

    def run(line):
        words = shlex.split(line, comments=True) if line.startswith(COMMANDS) else [""]
        if words[-1] == "&":
            command = [sys.executable, "-m", *words[:-1]]
            servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            assert any("http://" in printed for printed in servers[-1].stdout), line
        elif words[0] == "kill":
            servers[-1].terminate()
            servers[-1].communicate(timeout=60)
        elif words[0] == "python":
            subprocess.run([sys.executable, *words[1:]], check=True)
        elif words[0] == "rollick":
            assert main(words[1:]) == 0, line

    yield run
    for server in servers:
        server.kill()


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page, monkeypatch, shell):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    if page.name == "citylearn.md":
        pytest.importorskip("citylearn")
    Path("examples").symlink_to(ROOT / "examples")
    for language, title, code in BLOCK.findall(page.read_text("utf-8")):
        if title or language == "toml":
            Path(title or "example.toml").write_text(code)
        if language == "toml":
            assert main(["train", "--config", "example.toml", "--steps", "100"]) == 0
        elif language == "python" and not title:
            exec(code, {})
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            shell(line)
    assert list(Path("runs").rglob("policy.safetensors"))
    if page.name == "environments.md":
        result = rollick.evaluate(
            rollick.load("runs/corridor"), "corridor.py:Corridor", env_args={"length": 8}
        )
        assert result.means()["success"] >= 0.95


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_the_tables_of_results_are_those_of_the_recorded_runs():
    code = """
from tables import PAGES, with_tables
for page in (path.read_text("utf-8") for path in PAGES):
    assert "<!-- from " in page
    assert with_tables(page) == page, "Run benchmarks/tables.py."
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "benchmarks", check=True)
