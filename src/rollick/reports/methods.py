"""What tells one run's environment and method from another's, in words that a page may show."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rollick.agents import ALGORITHMS
from rollick.agents.base import Agent
from rollick.config import file as config_file
from rollick.config import secrets
from rollick.config.file import NOT_SAVED, ConfigFile
from rollick.config.layers import all_settings
from rollick.envs.factory import NO_ENV

# Runs may differ in these and be seeds of one method. Any other setting, a new one included, is
# taken to bear on what is learned or on how it is scored.
NOT_BEARING = {
    *("seed", "pace", "survey_steps"),
    *("log_every", "eval_every", "eval_episodes", "metrics_function"),
    *("checkpoint_every", "checkpoint_seconds", "keep_policies", "keep_at"),
    *("video_every", "video_format", "watch_every", "notify", "notify_every"),
    *("mlflow", "wandb", "show_env_args"),
    *("workers", "device", "devices", "hosts", "coordinator", "threads"),
}


@dataclass(frozen=True)
class Description:
    """One run's config, as a report shows it. Values that differ never get the same words."""

    run: Path
    config: ConfigFile
    show_text: bool  # whether the environment's text arguments may be shown

    @property
    def env_name(self) -> str:
        is_offline = self.config.env == NO_ENV
        name = "data" if is_offline else "env"
        return self._words(name, self.config.settings[name] if is_offline else self.config.env)

    @property
    def env_arguments(self) -> list[str]:
        return self._arguments("env_args", self.config.env_args)

    def settings(self, seconds: float | None) -> dict[str, str]:
        """Return those that bear on learning. `seconds` is how long a finished run took."""
        config = self.config
        # A run from before a setting was added had its default.
        declared = all_settings(ALGORITHMS.get(str(config.algorithm), Agent))  # type: ignore[type-abstract]
        values = {name: config_file.plain(name, x.default) for name, x in declared.items()}
        values |= config.settings
        left_out = set(NOT_BEARING)
        if values["stop_at"] == "none":
            left_out.add("window")
        if _was_ended_by_time(values["minutes"], seconds):
            values["steps"] = "none"
        if config.given_to_auto is not None:
            # What rollick chose follows the speed that it measured, which no two seeds share.
            left_out |= values.keys() - {*config.given_to_auto, "minutes"}
        if ":" in str(config.algorithm):
            is_unnamed = str(config.algorithm).startswith(NOT_SAVED)
            values["algorithm"] = NOT_SAVED if is_unnamed else config.algorithm
        return {k: self._words(k, x) for k, x in values.items() if k not in left_out}

    def _words(self, name: str, value: object) -> str:
        if value == NOT_SAVED:
            return f"<{self._identity(name).replace('<lambda>', 'lambda')}>"
        if name == "eval_env_args" and isinstance(value, dict):
            return " ".join(self._arguments(name, value))
        if name == "vary_env" and (varied := config_file.varied(value)):
            return secrets.shown_varied(varied, self.show_text)
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        # An earlier release knew fewer secrets, and may have saved this one.
        return secrets.shown(name, text) if secrets.holds_secret(text) else text

    def _arguments(self, table: str, arguments: Mapping[str, object]) -> list[str]:
        return [
            f"{name}={self._words(f'{table}.{name}', value)}"
            if value == NOT_SAVED
            else f"{name}={secrets.shown(name, value, self.show_text)}"
            for name, value in sorted(arguments.items())
        ]

    def _identity(self, name: str) -> str:
        """An earlier release saved none, so only the seeds of one command are known to be alike."""
        is_seed = re.fullmatch(r"seed-\d+", self.run.name)
        unknown = f"not saved in {self.run.parent if is_seed else self.run}"
        return str(self.config.identities.get(name, unknown))


def _was_ended_by_time(minutes: object, seconds: float | None) -> bool:
    """If so, its steps are a result. Far from its time, a limit on steps was what ended it."""
    if not isinstance(minutes, int | float):
        return False
    return seconds is None or 0.8 * 60 * minutes - 15 < seconds < 2 * 60 * minutes + 120
