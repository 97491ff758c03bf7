"""These functions say how a policy compares with others, and what it goes by."""

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollick.analysis.comparison import Comparison
from rollick.analysis.contest import Contest
from rollick.analysis.explanation import Explanation, TreeOptions, explain_player
from rollick.config import secrets
from rollick.envs.factory import EnvFactory
from rollick.envs.variation import variations_of
from rollick.errors import Refused, missing_extra
from rollick.evaluation.evaluate import EvalOptions, env_options_of
from rollick.evaluation.script import Controller, Playable, Script, load_controller
from rollick.files import check_writable, write_output
from rollick.settings import Function, settings_of

File = str | os.PathLike[str]
HEADING = '"""A decision tree, fitted by rollick explain."""\n\n'


def compare(
    policy: Playable,
    env: object,
    against: Playable | Sequence[Playable] | Mapping[str, Playable] = (),
    episodes: int = 100,
    *,
    vary_env: Mapping[str, Iterable[object]] | None = None,
    trace: File | None = None,
    out: File | None = None,
    show_env_args: bool = False,
    name: str | None = None,
    names: Sequence[str] | None = None,
    env_args: Mapping[str, object] | None = None,
    max_episode_steps: int | None = None,
    metrics_function: Function | None = None,
    **options: Any,
) -> Comparison:
    """Play `policy` and each of `against` on the same episodes, and give the paired differences.

    Each is a policy, a function, a run's folder, `file.py:name` or `random`; a dict names them.
    `vary_env={"demand": [30, 50]}` repeats it all with each value. `trace` is a .csv or .parquet
    to write, with a row for each step, and `out` is a page. In them the policy is called `name`,
    and the observation's numbers `names`. A varied argument's text is a digest there, unless
    `show_env_args`. `options` are `evaluate`'s.
    """
    settings, variations = EvalOptions(episodes=episodes, **options), variations_of(vary_env)
    # Imported only if needed, since matplotlib is slow to load.
    if trace:
        from rollick.reports import table

        table.check(Path(trace))
        check_writable(Path(trace))
    if out:
        from rollick.reports import comparison, pages

        pages.check(Path(out))
    players = name_players([(name, policy), *list_rivals(against)])
    factory = EnvFactory.of(env, env_args)
    first, *_ = players.values()
    env_options = env_options_of(first, factory, max_episode_steps, metrics_function)
    contest = Contest(players, settings, env_options, names, show_env_args=show_env_args)
    contest.traced = "all" if trace else "first" if out else "none"
    result = contest.run(factory, variations)
    if trace:
        table.write_table(contest.rows, Path(trace))
    if out:
        data = result.as_dict()
        for part in data.get("variations", ()):
            part["varied"] = secrets.sendable(part["varied"], show_env_args)
        write_output(Path(out), comparison.page(data, _title(factory), contest.rows))
    return result


def explain(
    policy: Playable,
    env: object,
    episodes: int = 100,
    *,
    script: File | None = None,
    out: File | None = None,
    name: str | None = None,
    names: Sequence[str] | None = None,
    env_args: Mapping[str, object] | None = None,
    max_episode_steps: int | None = None,
    metrics_function: Function | None = None,
    **options: Any,
) -> Explanation:
    """Find which inputs `policy` depends on, and fit a small decision tree that plays as it does.

    The tree doubles, up to `leaves=32`, until it loses at most `tolerance=0.01` of the return, and
    is then compared with the policy on `episodes` fresh ones. `script` is a .py to write its rules
    to, as the function `act`. The other arguments are `compare`'s.
    """
    from rollick.reports import explanation, pages

    tree_options = TreeOptions(
        **{x: options.pop(x) for x in settings_of(TreeOptions) if x in options}
    )
    settings = EvalOptions(episodes=episodes, **options)
    if settings.episodes < 2 or settings.stochastic:
        raise Refused("A tree copies greedy actions, and is measured on --episodes 2 or more.")
    if importlib.util.find_spec("sklearn") is None:
        raise missing_extra("A decision tree", "explain")
    if out:
        pages.check(Path(out))
    if script:
        _check_script(Path(script))
    players, factory = name_players([(name, policy)]), EnvFactory.of(env, env_args)
    (player,) = players.values()
    env_options = env_options_of(player, factory, max_episode_steps, metrics_function)
    result = explain_player(Contest(players, settings, env_options, names), factory, tree_options)
    if script:
        write_output(Path(script), (HEADING + result.source).encode())
    if out:
        write_output(Path(out), explanation.page(result.as_dict(), _title(factory)))
    return result


def _check_script(path: Path) -> None:
    if path.suffix.lower() != ".py":
        raise Refused(f"--script writes Python, so it must end in .py, and {path.name} does not.")
    if path.is_file() and not path.read_bytes().startswith(HEADING.strip().encode()):
        raise Refused(f"{path} holds code that rollick did not write. Give --script another name.")
    check_writable(path)


def list_rivals(
    against: Playable | Sequence[Playable] | Mapping[str, Playable],
) -> list[tuple[str | None, Playable]]:
    """List each rival, after its name if it was given one."""
    if isinstance(against, Mapping):
        return list(against.items())
    rivals: Any = against if isinstance(against, list | tuple) else [against]
    return [(None, rival) for rival in rivals]


def name_players(pairs: Iterable[tuple[str | None, Playable]]) -> dict[str, Controller]:
    players: dict[str, Controller] = {}
    for label, given in pairs:
        player = load_controller(given)
        own = player.name if isinstance(player, Script) else player.about.get("algorithm", "policy")
        name = base = str(
            label or (os.fspath(given) if isinstance(given, str | os.PathLike) else own)
        )
        while name in players:
            name = f"{base} ({len(players) + 1})" if name == base else f"{name}'"
        players[name] = player
    return players


def _title(factory: EnvFactory) -> str:
    """A file's name says more than `make_env` does."""
    place = Path(str(factory.name).rpartition(":")[0])
    return place.stem if factory.is_in_a_file and factory.label.islower() else factory.label
