"""The manual builds as a site, and its references agree with the code."""

import ast
import dataclasses
import re
import runpy
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import rollick
from rollick import cli
from rollick.agents import ALGORITHMS, parts
from rollick.config.run import RunOptions
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag
from rollick.evaluation.evaluate import EvalOptions
from rollick.settings import Settings, setting, settings_of

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs/hooks/reference.py"))


def rows_of(page):
    """Each flag's meaning, default, limits and rule on resume."""
    rows = (line[2:-2].split(" | ") for line in page.splitlines() if line.startswith("| <"))
    return {re.search("`(.+?)`", name)[1]: cells for name, *cells in rows}


def check_limits(rows, group):
    for name, declared in settings_of(group).items():
        _, _, limits, *resume = rows[flag(name)]
        for word in ("least", "most", "above", "below"):
            if (bound := getattr(declared, word)) is not None:
                assert f"{word} {bound:,};" in f"{limits};", name
        if typing.get_origin(declared.kind) is typing.Literal:
            assert re.findall("`(.+?)`", limits) == list(typing.get_args(declared.kind))
        assert (resume == ["fixed"]) == declared.fixed, name


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_flag_in_a_commands_help_is_in_the_reference(command, reference, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    shown = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    section = reference["command_section"](command)
    linked = map(reference["algorithm_page"], re.findall(r"\(flags/(.+?)\.md\)", section))
    assert shown == {x for x in rows_of("\n".join([section, *linked])) if x.startswith("--")}


@pytest.mark.parametrize(
    ("command", "group"), [("train", RunOptions), ("resume", EnvOptions), ("eval", EvalOptions)]
)
def test_a_commands_settings_have_their_limits(command, group, reference):
    check_limits(rows_of(reference["command_section"](command)), group)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithms_settings_have_their_limits(name, reference):
    check_limits(rows_of(reference["algorithm_page"](name)), ALGORITHMS[name])


def test_a_new_algorithm_is_described_with_the_limits_that_are_enforced(reference, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class New(Settings):
        widths: tuple[int, ...] = setting((8, 4), "a|b <c>", above=0, most=1000, fixed=True)

    monkeypatch.setitem(ALGORITHMS, "new", New)
    assert "(flags/new.md)" in reference["command_section"]("train")
    assert rows_of(reference["algorithm_page"]("new")) == {
        "--widths": [
            r"a\|b &lt;c&gt;",
            "`8 4`",
            "above 0; at most 1,000; at most 64 values",
            "fixed",
        ]
    }
    assert len(New(widths=[1] * 64).widths) == 64
    with pytest.raises(Refused):
        New(widths=[1] * 65)


def test_every_term_of_the_architecture_is_a_name_in_the_source():
    names = set()
    for path in ROOT.glob("src/rollick/**/*.py"):
        names |= {path.stem, path.parent.name}
        for node in ast.parse(path.read_text("utf-8")).body:
            names.add(owner := getattr(node, "name", None))
            for member in node.body if isinstance(node, ast.ClassDef) else ():
                name = getattr(member, "name", None)
                name = member.target.id if isinstance(member, ast.AnnAssign) else name
                names |= {name, f"{owner}.{name}"}
    terms = set(re.findall("`(.+?)`", (ROOT / "docs/architecture.md").read_text("utf-8")))
    assert terms and not terms - names


@pytest.mark.slow
def test_the_site_builds_with_every_page_and_loads_nothing_from_outside(tmp_path):
    site = tmp_path / "site"
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site]
    subprocess.run(command, cwd=ROOT, check=True)
    home, api = ((site / name).read_text("utf-8") for name in ("index.html", "api.html"))
    for page in ROOT.glob("docs/**/*.md"):
        assert f'href="{page.relative_to(ROOT / "docs").with_suffix(".html").as_posix()}"' in home
    for name in (*rollick.__all__, *parts.__all__):
        assert re.search(rf'id="rollick[\w.]*\.{name}"|<code>{name}</code> is', api), name
    for page in site.rglob("*.html"):
        text = page.read_text("utf-8")
        for address in re.findall(r'<(?:link|script|img)\b[^>]*\b(?:src|href)="([^"]+)"', text):
            base = site if address.startswith("/") else page.parent
            assert (base / address.lstrip("/")).is_file(), (page, address)
