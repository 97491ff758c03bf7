"""Open every id of six suites, and play each beside the suite's own functions.

Both sides get the same keys and the same random legal actions, and must give the same observations,
masks, rewards and ends. Verdicts are kept in results/suite_audit.jsonl, by id and by the suite's
version, and an id that has one is not played again. Nothing is downloaded unless that is asked for.
"""

import argparse
import collections
import contextlib
import importlib
import json
import re
import time
import warnings
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from suite_references import REFERENCES, Reference, compare_open_spiel, expect_same

from rollick.config.request import request_for
from rollick.core import PLAYING, STATUS
from rollick.envs.inspection import inspect
from rollick.envs.suites import find_by_name
from rollick.envs.vector.compiled import CompiledEnv
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.maths.noise import uniform_action
from rollick.resolve.compatibility import codec_for
from rollick.spaces.codec import SpaceCodec

RESULTS = Path(__file__).parent / "results" / "suite_audit.jsonl"
AGREES, REFUSED, UNOPENED, DIFFERS = "agrees", "refused", "suite cannot open it", "differs"
DOWNLOADS = "needs a download"


class Suite(NamedTuple):
    package: str
    list_ids: Callable[[], Iterable[str]]
    most_steps: int


def list_pgx() -> Iterable[str]:
    return importlib.import_module("pgx").available_envs()


def list_open_spiel() -> Iterable[str]:
    importlib.import_module("open_spiel.python.games")
    return importlib.import_module("pyspiel").registered_names()


def lister(suite: str) -> Callable[[], Iterable[str]]:
    return lambda: find_by_name(f"{suite}/").adapter_class.ids()  # type: ignore[union-attr]


SUITES = {
    "gymnax": Suite("gymnax", lister("gymnax"), 2600),
    "open_spiel": Suite("open_spiel", list_open_spiel, 200),
    "jaxmarl": Suite("jaxmarl", lister("jaxmarl"), 520),
    "jumanji": Suite("jumanji", lister("jumanji"), 520),
    "pgx": Suite("pgx", list_pgx, 300),
    "playground": Suite("playground", lister("playground"), 5),
}


def needs_download(name: str) -> bool:
    suite, _, own = name.partition("/")
    if suite == "playground":
        from mujoco_playground import dm_control_suite

        return own not in dm_control_suite.ALL_ENVS
    return name in ("gymnax/MNISTBandit-bsuite", "jumanji/Sokoban-v0")


def audit(name: str) -> tuple[str, str]:
    """Give the verdict on one id, and what was played or the reason."""
    suite, _, own = name.partition("/")
    try:
        reference = REFERENCES[suite](own)
    except Exception as error:
        return UNOPENED, f"{type(error).__name__}: {error}"
    try:
        with contextlib.ExitStack() as opened:
            request = request_for("ippo" if suite == "jaxmarl" else "ppo", name)
            inspected = inspect(request.factory, request.settings.env, 0, opened)
            codec = codec_for(request.settings, inspected.info)
            if suite == "open_spiel":
                played = compare_open_spiel(inspected.instance, reference, SUITES[suite].most_steps)
                return AGREES, played
            trace_training(CompiledEnv.of(inspected.instance, codec, request.settings.env, 2))
            return AGREES, compare(inspected.instance, codec, reference, SUITES[suite].most_steps)
    except Refused as reason:
        return REFUSED, str(reason)
    except Exception as error:
        return DIFFERS, f"{type(error).__name__}: {error}"


def trace_training(env: CompiledEnv) -> None:
    """Trace a batch's step as training does, which fails if a space and its arrays disagree."""
    spec, key = env.codec.actions.spec, key_from()

    def step() -> Any:
        state, frame = env.reset(key)
        return env.step(state, uniform_action(spec, 2, frame.mask, key), key, key, None)

    jax.eval_shape(step)


def compare(env: Any, codec: SpaceCodec, reference: Reference, most_steps: int) -> str:
    """Play one episode of a JAX environment on both sides."""

    def start(key: Any) -> Any:
        return env.reset(key), reference.reset(key)

    def choose(seen: Any, key: Any) -> Any:
        layout, actions = codec.observations, codec.actions
        mask = layout.mask_in(seen) if actions.takes_mask else None
        mask = None if mask is None else actions.encode_mask(mask, (), jnp)[None]
        return actions.decode(uniform_action(actions.spec, 1, mask, key)[0], jnp)

    def step(ours: Any, theirs: Any, seen: Any, number: Any) -> Any:
        key, action_key = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(1), number))
        action = choose(seen, action_key)
        answer = env.step(ours, action, reference.step_key(key))
        if getattr(env, "takes_turns", False):
            is_moving = seen[STATUS] == PLAYING
            action = jnp.stack(list(map(action.get, env.possible_agents))) @ is_moving
        return answer, reference.step(theirs, action, key)

    if not reference.compiles_itself:
        start, step = jax.jit(start), jax.jit(step)
    (ours, seen), (theirs, expected) = start(jax.random.PRNGKey(0))
    for number in range(1, most_steps + 1):
        expect_same(f"the observation before step {number}", reference.view(seen), expected)
        (ours, seen, reward, terminated, truncated, _), answer = step(ours, theirs, seen, number)
        theirs, expected = reference.resynchronise(ours, answer.state), answer.observation
        truncated = bool(truncated) or number == env.enforced_limit
        expect_same(f"the reward of step {number}", reward, answer.reward)
        expect_same(f"the end at step {number}", bool(terminated) or truncated, answer.done)
        if answer.terminated is not None:
            expect_same(f"termination at step {number}", terminated, answer.terminated)
        if answer.done:
            return f"{'terminated' if terminated else 'truncated'} at step {number}"
    return f"{most_steps} steps"


def summarise(rows: list[dict[str, Any]]) -> None:
    for label in dict.fromkeys(row["suite"] for row in rows):
        own = [row for row in rows if row["suite"] == label]
        counts = collections.Counter(row["verdict"] for row in own)
        print(f"{label}: {len(own)} ids, " + ", ".join(f"{n} {x}" for x, n in counts.items()))
        for row in own:
            if row["verdict"] not in (AGREES, DOWNLOADS):
                print(f"  {row['id']} ({row['verdict']}): {row['detail']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help="All of them if unset.")
    parser.add_argument("--again", metavar="PATTERN", help="Play the ids that match once more.")
    parser.add_argument("--download", action="store_true", help="Let suites fetch their data.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    rows = {(row["suite"], row["id"]): row for row in map(json.loads, lines)}
    for suite in arguments.suites:
        label = f"{suite} {metadata.version(SUITES[suite].package)}"
        for own in sorted(SUITES[suite].list_ids()):
            name, started = f"{suite}/{own}", time.process_time()
            verdict = rows.get((label, name), {}).get("verdict", DIFFERS)
            is_due = verdict == DIFFERS or (verdict == DOWNLOADS and arguments.download)
            if not (is_due or (arguments.again and re.search(arguments.again, name))):
                continue
            is_skipped = needs_download(name) and not arguments.download
            verdict, detail = (DOWNLOADS, "") if is_skipped else audit(name)
            detail = " ".join(detail.split())[:240]
            rows[label, name] = {"suite": label, "id": name, "verdict": verdict, "detail": detail}
            RESULTS.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()))
            print(
                f"{name}: {verdict}, {detail} ({time.process_time() - started:.1f} s)", flush=True
            )
            jax.clear_caches()
    summarise(list(rows.values()))
    raise SystemExit(any(row["verdict"] == DIFFERS for row in rows.values()))


if __name__ == "__main__":
    main()
