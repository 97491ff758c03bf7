"""Flags are made from settings. Values stay text here, for `Setting.read` to check."""

import argparse
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rollick import sb3
from rollick.datasets.sources import names_a_table
from rollick.envs.variation import value_of
from rollick.errors import Refused, flag, nearest
from rollick.schedules import Schedule
from rollick.settings import Function, Setting

ENV_HELP = "A Gymnasium id, module:id, file.py:name, package.module:name, unity:PATH or torcs:PATH."
# What was typed, by setting. The function that takes a value checks its type.
Flags = dict[str, Any]
METAVARS: dict[object, str] = {
    int: "N",
    float: "X",
    bool: "BOOL",
    Schedule: "SCHEDULE",
    Function: "FILE:NAME",
}


class Parser(argparse.ArgumentParser):
    """This parser gives only the flags that were typed, and leaves the rest to a file or preset."""

    def __init__(self, command: str, usage: str, description: str, summary: str = "") -> None:
        """A command with many flags has a `summary`, which its help shows before all else."""
        super().__init__(
            f"rollick {command}",
            f"rollick {command} {usage}",
            description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        self.summary = summary
        self.switches: set[str] = set()
        self.argument_lists: set[str] = set()

    def format_help(self) -> str:
        usage, _, rest = super().format_help().partition("\n\n")
        return "\n\n".join(filter(None, [usage, self.summary, rest]))

    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_trust(self) -> None:
        self.add_argument(
            "--trust", action="store_true", help="Import the code that someone else's run names."
        )

    def add_env_args(self) -> None:
        self._add_argument_list(self, "env_args", "For its constructor.")

    def _add_argument_list(self, group: argparse._ActionsContainer, name: str, help: str) -> None:
        self.argument_lists.add(name)
        group.add_argument(flag(name), nargs="+", action="extend", metavar="K=V", help=help)

    def add_settings(
        self, title: str, settings: Mapping[str, Setting], defaults: bool = True
    ) -> None:
        group = self.add_argument_group(title)
        for name, setting in settings.items():
            default = setting.default
            shown = " ".join(map(str, default)) if isinstance(default, tuple) else str(default)
            text = setting.help + (f" [{shown}]" if defaults and default not in (None, ()) else "")
            options: dict[str, Any] = {
                "help": text.replace("%", "%%"),
                "metavar": _metavar(setting.kind),
            }
            if setting.kind is bool:
                self.switches.add(flag(name))
                group.add_argument(flag(name), **options)
                group.add_argument(
                    flag(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS
                )
            elif setting.takes_arguments:
                self._add_argument_list(group, name, options["help"])
            elif name == "data":
                group.add_argument(flag(name), action="append", **options)
            elif setting.is_grouped:
                group.add_argument(flag(name), nargs="+", action="append", **options)
            else:
                group.add_argument(
                    flag(name), nargs="+" if setting.takes_many_words else None, **options
                )

    def read(self, words: Sequence[str]) -> Flags:
        parsed, unknown = self.parse_known_args(self._spelled_out(words))
        if unknown:
            word = next((word for word in unknown if word.startswith("-")), unknown[0])
            word = word.partition("=")[0]
            if not word.startswith("-"):
                self.error(f"did not expect {word.strip()}")
            known = [name.lstrip("-") for name in self._option_string_actions]
            hint = nearest(word.lstrip("-"), known).replace("mean ", "mean --")
            settings = [name.replace("-", "_") for name in known]
            hint = sb3.advice(word, settings, as_flags=True) or hint
            raise Refused(f"There is no setting {word}.{hint} See `{self.prog} --help`.")
        given = vars(parsed)
        if len(given.get("data", ())) == 1:
            (given["data"],) = given["data"]
        for name in self.argument_lists & given.keys():
            pairs = [] if given[name] == ["none"] else given[name]
            given[name] = dict(_read_pair(name, word) for word in pairs)
        return given

    def _spelled_out(self, words: Sequence[str]) -> list[str]:
        result: list[str] = []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith("--"):
                name, equals, value = word.partition("=")
                word = name.lower().replace("_", "-") + equals + value
            # Only tables can follow the first, so that a run or an environment still can too.
            if result[-2:-1] == ["--data"] and names_a_table(word):
                result.append("--data")
            # argparse would take -1e3 for a flag, but not once it starts with a space.
            result.append(f" {word}" if re.match(r"-\.?\d", word) else word)
            if word in self.switches and following.lower() not in ("true", "false", "none"):
                result.append("true")
        return result


def _metavar(kind: object) -> str:
    if typing.get_origin(kind) is typing.Literal:
        return "|".join(typing.get_args(kind))
    if typing.get_origin(kind) is tuple:
        return _metavar(typing.get_args(kind)[0])
    return METAVARS.get(kind, "NAME")


def _read_pair(name: str, word: str) -> tuple[str, object]:
    key, equals, text = word.partition("=")
    if not (equals and key.isidentifier()):
        raise Refused(f"{flag(name)} takes name=value pairs, and {word} is not one.")
    return key, value_of(text)
