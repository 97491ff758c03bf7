"""These commands seat players at a game."""

import dataclasses
import json
import secrets
from pathlib import Path

from rollick import runtime
from rollick.analysis.matches import MatchOptions, match
from rollick.cli.flags import ENV_HELP, Flags, Parser
from rollick.cli.shared import add_run_settings, print_table, read_policy_and_env
from rollick.errors import Refused
from rollick.evaluation.human import play_with_a_person
from rollick.evaluation.script import load_controller, names_a_script
from rollick.evaluation.table import PlayOptions
from rollick.settings import Setting, settings_of

PERSON = {
    "episodes": Setting("episodes", int, False, 1, "Games to play.", least=1),
    "seat": Setting("seat", int, False, 1, "Your seat in the first of them.", least=1),
}


def run_match(words: list[str]) -> None:
    parser = Parser(
        "match", "PLAYER PLAYER ... [settings]", "Play each pair in every seat, and rate them."
    )
    parser.add_argument(
        "players", nargs="+", metavar="PLAYER", help="Runs, policy files, file.py:name or random."
    )
    parser.add_argument("--env", help="The game, if not the first run's. " + ENV_HELP)
    parser.add_env_args()
    parser.add_trust()
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_settings("settings", settings_of(MatchOptions))
    given = parser.read(words)
    players, as_json = given.pop("players"), given.pop("json", False)
    runtime.tune()
    if run := next((x for x in players if not names_a_script(x)), None):
        load_controller(run)
        # A match seats its own players.
        stored = add_run_settings(Path(run), given | {"opponent": None}, ())
        given |= {name: stored[name] for name in ("env", "env_args") if name in stored}
    elif "env" not in given:
        raise Refused("No player here is a run, to say which game they play. Give --env.")
    given.pop("trust", None)
    result = match(players, **given)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    rows = [["player", "wins", "draws", "losses", "rating", "95% interval"]]
    for x in sorted(result.players, key=lambda x: -x.rating):
        interval = f"{x.low:.0f} to {x.high:.0f}" if x.low < x.high else ""
        rows.append([x.name, *map(str, (x.wins, x.draws, x.losses)), f"{x.rating:.0f}", interval])
    print_table(rows)
    print()
    rows = [["pair", "wins", "draws", "losses", "mean return"]]
    for pair in result.pairs:
        counts = map(str, (pair.wins, pair.draws, pair.losses))
        rows.append([f"{pair.first} against {pair.second}", *counts, f"{pair.mean_return:.3g}"])
    print_table(rows)
    if any(pair.repeats for pair in result.pairs):
        print(
            "\nSome pairs played the same games over and over, which count once in the ratings. "
            "Vary them with --random-moves 2 or --stochastic."
        )


def run_with_a_person(words: list[str]) -> None:
    parser = Parser("play", "RUN --human [settings]", "Play a game against a policy, by typing.")
    parser.add_argument("--human", action="store_true", help="Take a seat yourself.")
    settings = settings_of(PlayOptions) | PERSON
    settings["seed"] = dataclasses.replace(settings["seed"], default=None)
    player, _, given = read_policy_and_env(parser, words, settings, ())
    games, seat = (x.read(given.get(name, x.default)) for name, x in PERSON.items())
    # A person would come to know a deal that was always the same.
    own: Flags = {"seed": secrets.randbits(31)} | {
        k: given[k] for k in settings_of(PlayOptions) if k in given
    }
    play_with_a_person(player, given["env"], PlayOptions(**own), games, seat, given.get("env_args"))
