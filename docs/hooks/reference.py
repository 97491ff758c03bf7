"""A MkDocs hook that writes the references of flags and of the API from the code."""

import argparse
import contextlib
import html
import inspect
import re
import typing
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any
from unittest import mock

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import rollick
from rollick import cli
from rollick.agents import ALGORITHMS, parts
from rollick.cli.flags import Parser
from rollick.settings import Setting, settings_of

MOST_VALUES = 64  # of a list, in `Setting.read`
BOUNDS = {"least": "at least", "above": "above", "most": "at most", "below": "below"}
EVERYDAY = "train", "resume", "load", "evaluate", "compare", "Run", "Policy", "Learner", "Callback"
COLUMNS = "flag", "meaning", "default", "limits", "on resume"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, text in {"flags": flags_page(), "api": api_page()}.items():
        page = files.src_uris[f"{name}.md"]
        page.content_string = page.content_string.replace(f"<!-- generated: {name} -->", text)
    for name in ALGORITHMS:
        files.append(File.generated(config, f"flags/{name}.md", content=algorithm_page(name)))
    return files


def flags_page() -> str:
    return "\n\n".join(map(command_section, cli.COMMANDS))


def command_section(command: str) -> str:
    parser, settings = _parser_of(command)
    of_algorithms = {id(x) for kind in ALGORITHMS.values() for x in settings_of(kind).values()}
    shared = {name for name, setting in settings.items() if id(setting) in of_algorithms}
    own = [action for action in parser._actions if action.dest not in {"help", *shared}]
    blocks = [f"## rollick {command}", f"`{parser.usage.strip()}`", _text(parser.description)]
    blocks.append(_table(own, settings, trains=bool(shared)))
    if shared:
        links = ", ".join(f"[{name}](flags/{name}.md)" for name in ALGORITHMS)
        blocks.append(f"It also takes the flags of the algorithm: {links}.")
    return "\n\n".join(blocks)


def algorithm_page(name: str) -> str:
    kind, parser = ALGORITHMS[name], Parser("train", "", "")
    parser.add_settings(name, settings := settings_of(kind))
    table = _table((action for action in parser._actions if action.dest != "help"), settings)
    others = "These go with [the flags of every run](../flags.md#rollick-train)."
    return f"# {name}\n\n{_text(inspect.getdoc(kind))}\n\n{others}\n\n{table}\n"


def _parser_of(command: str) -> tuple[Parser, dict[str, Setting]]:
    """A command builds its parser as it runs, so run it as far as reading its words."""
    with (
        mock.patch.object(Parser, "read", autospec=True, side_effect=SystemExit) as read,
        mock.patch.object(
            Parser, "add_settings", autospec=True, side_effect=Parser.add_settings
        ) as add,
        contextlib.suppress(SystemExit),
    ):
        cli.main([command, "--help"])
    calls = (
        inspect.signature(Parser.add_settings).bind(*x.args, **x.kwargs) for x in add.mock_calls
    )
    settings = {k: x for call in calls for k, x in call.arguments["settings"].items()}
    return read.call_args.args[0], settings


def _table(
    actions: Iterable[argparse.Action], settings: Mapping[str, Setting], trains: bool = True
) -> str:
    rows = [_row(x, settings.get(x.dest)) for x in actions if x.help != argparse.SUPPRESS]
    width = len(COLUMNS) if trains else len(COLUMNS) - 1
    lines = (f"| {' | '.join(row[:width])} |" for row in [COLUMNS, ["---"] * width, *rows])
    return "\n".join(lines) if rows else ""


def _row(action: argparse.Action, setting: Setting | None) -> list[str]:
    if setting:
        resume = "fixed" if setting.fixed else ""
        cells = [_text(setting.help), _default(setting.default), _limits(setting), resume]
    else:
        # Such a flag ends its help with any default, in brackets.
        meaning, default = re.fullmatch(r"(?s)(.*?)(?: \[([^][]*)\])?", action.help or "").groups()
        default = "required" if action.required else f"`{default}`" if default else ""
        cells = [_text(meaning.replace("%%", "%")), default, _one_of(action.choices or ()), ""]
    return [_usage(action), *cells]


def _usage(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else "NAME" if "|" in value else value
    value += " ..." * (action.nargs in ("+", "*"))
    words = [f"`{x}`" for x in action.option_strings] + [f"`{value}`"] * (action.nargs != 0)
    # Without this, a narrow column breaks a flag at its hyphens.
    return " ".join(f'<span style="white-space: nowrap">{word}</span>' for word in words)


def _default(value: Any) -> str:
    if value is None or value == ():
        return "unset"
    text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"`{text.lower() if isinstance(value, bool) else text}`"


def _limits(setting: Setting) -> str:
    bounds = {words: getattr(setting, name) for name, words in BOUNDS.items()}
    limits = [f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None]
    kind = setting.kind
    if typing.get_origin(kind) is tuple:
        kind, *rest = typing.get_args(kind)
        limits.append(f"{f'at most {MOST_VALUES}' if ... in rest else 1 + len(rest)} values")
    if typing.get_origin(kind) is typing.Literal:
        limits.append(_one_of(typing.get_args(kind)))
    return "; ".join(limits)


def _one_of(choices: Iterable[Any]) -> str:
    return ", ".join(f"`{choice}`" for choice in choices)


def _text(text: str | None) -> str:
    """Plain words as one line of Markdown, keeping what is between backticks as code."""
    pieces = " ".join((text or "").split()).split("`")
    pieces[::2] = [re.sub(r"([|*_\[])", r"\\\1", html.escape(x, False)) for x in pieces[::2]]
    return "`".join(pieces)


def api_page() -> str:
    algorithms = {kind.__name__ for kind in ALGORITHMS.values()}
    others = sorted({*rollick.__all__} - {*EVERYDAY} - algorithms, key=_functions_first)
    sections = (
        _section("Everyday", rollick, EVERYDAY),
        _section("Algorithms", rollick, sorted(algorithms)),
        _section("Other tools and results", rollick, others),
        _section(
            "Advanced: parts of an algorithm", parts, sorted(parts.__all__, key=_functions_first)
        ),
    )
    return "\n\n".join(sections)


def _functions_first(name: str) -> tuple[bool, str]:
    return name[0].isupper(), name


def _section(title: str, module: ModuleType, names: Iterable[str]) -> str:
    entries = []
    for name in names:
        thing, path = inspect.unwrap(getattr(module, name)), f"{module.__name__}.{name}"
        is_defined = inspect.isfunction(thing) or inspect.isclass(thing)
        if is_defined and thing.__module__.startswith("rollick."):
            path = f"{thing.__module__}.{name}"
        entries.append(f"::: {path}\n    options:\n      show_root_full_path: false")
    return "\n\n".join([f"## {title}", *entries])
