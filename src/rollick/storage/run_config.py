"""A run's own config.toml, checked against what the run was trained with."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from rollick.config import file as config_file
from rollick.config import trust
from rollick.config.file import ConfigFile
from rollick.errors import Refused, flag, warn
from rollick.policy import file as policy_file
from rollick.storage import folder

# Every run's config has had these. Only a checkpoint of format 2 or later knows the full list.
FROM_THE_FIRST = """
algorithm env steps episodes seed num_envs twin stop_at window init_from max_episode_steps
action_repeat frame_stack observe image_layout pixels greyscale image_size action_bounds reward_clip
end_on_life_loss reward_function gamma learning_rate batch_size hidden activation initialisation
layer_norm adam_betas adam_epsilon weight_decay max_grad_norm max_grad_value normalise_observations
normalise_rewards reward_scale
"""


@dataclass(frozen=True)
class RunConfig:
    written: ConfigFile  # as the file is now
    trained: ConfigFile  # as it was at the last checkpoint, as far as that is known

    def edits(self) -> dict[str, str]:
        """Describe each change in words, by the name of what changed."""
        old, new = _entries(self.trained), _entries(self.written)
        return {
            name: f"{name} from {old.get(name, 'unset')} to {value}"
            for name, value in new.items()
            if str(old.get(name)) != str(value) and old.get(name) != value
        }


def read(run: Path) -> RunConfig:
    """Read the run's config. Refuse one that has lost a part, which a default would replace."""
    path, text = run / config_file.NAME, folder.facts_of(run).get("config")
    trained = config_file.parsed(text, path) if text else None
    if trained and not path.exists():
        warn(f"{path} is missing, so the checkpoint's copy of it is used.")
        return RunConfig(trained, trained)
    cure = (
        "Put it back as it was, or delete it to use the checkpoint's copy."
        if trained
        else f"Put it back as it was, or start a new run with --init-from {run}."
    )
    if not path.exists() and folder.holds_results(run):
        raise Refused(f"{path} is missing. {cure}")
    try:
        written = config_file.read(run)
    except Refused as reason:
        raise Refused(f"{reason} {cure}" if trained else str(reason)) from None
    needed = _entries(trained) if trained else FROM_THE_FIRST.split()
    lost = [name for name in needed if name not in _entries(written)]
    # That table is written last, so with it the values before it are whole.
    if lost := lost or ["[versions]"] * (not trained and not written.versions):
        more = f" and {len(lost) - 3} more" * (len(lost) > 3)
        raise Refused(
            f"{path} is cut short or has lost lines: it lacks {', '.join(lost[:3])}{more}. {cure}"
        )
    if trained and not written.versions and RunConfig(written, trained).edits():
        raise Refused(f"{path} may be cut short in its last value: it lacks [versions]. {cure}")
    return RunConfig(written, trained or _as_the_policy_shows(written, run))


def _entries(config: ConfigFile) -> dict[str, object]:
    heading = {"algorithm": config.algorithm, "env": config.env}
    settings = {k: x for k, x in config.settings.items() if k not in config_file.ARGUMENTS}
    return {k: x for k, x in heading.items() if x is not None} | settings | config.arguments


def _as_the_policy_shows(written: ConfigFile, run: Path) -> ConfigFile:
    """With no copy in the checkpoint, the policy still tells of what changes no array's shape."""
    shown: dict[str, object] = {}
    with contextlib.suppress(Refused, LookupError):
        description = policy_file.opened(run / policy_file.LATEST)[0]
        options = description["options"].items()
        shown = {k: "none" if x is None else x for k, x in options if k in written.settings}
        used, is_built_in = (
            set(_activations(description["model"])),
            ":" not in str(written.algorithm),
        )
        if used and is_built_in and written.settings["activation"] not in used:
            shown["activation"] = min(used)
    return dataclasses.replace(written, settings=written.settings | shown)


def _activations(node: object) -> Iterator[str]:
    if isinstance(node, list | dict):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if key == "activation":
                yield value
            elif key != "critic":
                yield from _activations(value)


def find_base(policy: Path, is_agreed: bool = False) -> str | None:
    """Name the base controller of the run that a policy is from, if the user trusts that code."""
    run = folder.find_run(policy)
    try:
        written = config_file.read(run) if run else None
    except Refused:
        return None
    if not written or (base := written.saved_settings.get("base", "none")) == "none":
        return None
    check_not_moved(written, {"base"})
    trust.check(written, is_agreed, trust.code_in(written).keys() - {"base"})
    return str(base)


def has_gone(name: object) -> bool:
    """Return True if this names code in a file that is not there."""
    place = name.rpartition(":")[0] if isinstance(name, str) else ""
    return place.lower().endswith(".py") and not Path(place).expanduser().exists()


def check_not_moved(written: ConfigFile, needed: Collection[str]) -> None:
    """Refuse if the code of any of these entries is no longer where the run left it."""
    for name, value in _entries(written).items():
        if name in needed and isinstance(value, str) and has_gone(value):
            given = "" if name == "algorithm" else f"give {flag(name)} FILE.py:NAME, or "
            raise Refused(
                f"There is no file {value.rpartition(':')[0]}, where the run's {name} was. If it "
                f"has moved, {given}correct the path in {written.path}."
            )
