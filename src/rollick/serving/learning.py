"""A `Learner` is put behind a server's routes here, so that any program can train an agent."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rollick.errors import Refused
from rollick.learner import Learner
from rollick.policy.file import load
from rollick.policy.policy import contents_of
from rollick.serving.choosers import Chooser
from rollick.serving.protocol import Outcome
from rollick.serving.signature import Signature, Situation
from rollick.storage import run_config
from rollick.storage.folder import holds_run


@dataclass(eq=False)
class LearnedEpisode:
    """It is its own name to the learner, since a client may use one of its names again."""

    observation: object = None  # the latest


class LearningChooser(Chooser):
    """This chooser explores as its algorithm does, which does not say with what probability."""

    version, remembers, learns, probability = "learning", True, True, math.nan

    def __init__(self, path: Path, declared: Signature | None, settings: dict[str, Any]) -> None:
        """Go on with a learner's run, or begin one there, or begin one from another's policy."""
        has_policy = holds_run(path) or path.is_file()
        if not (declared or has_policy):
            raise Refused(
                f"{path} holds no run, so a new one needs its spaces. Give --env: an environment, "
                "or a class with an observation_space and an action_space."
            )
        code: dict[str, Any] = {name: settings.get(name) for name in ("network", "base")}
        code["base"] = code["base"] or run_config.find_base(path, settings.get("trust", False))
        signature = declared or Signature.of(load(path, last=True, **code))
        if signature.codec.is_team:
            raise Refused("--learn trains one agent. Send each member's steps as its own episode.")
        if has_policy and not (path.is_dir() and run_config.read(path).written.is_own_loop):
            settings = {"out": path.with_name(f"{path.stem}-online")} | settings
            if not holds_run(Path(settings["out"])):
                settings |= {"init_from": str(path)} | {k: x for k, x in code.items() if x}
        elif "out" in settings:
            raise Refused(f"A learner writes its run to {path}. Leave out --out.")
        spaces = signature.observation_space, signature.action_space
        settings.setdefault("out", path)
        self.learner = Learner(*spaces, **settings)
        policy = self.learner.policy
        super().__init__(replace(signature, codec=contents_of(policy).codec), policy.about)

    def act(self, state: LearnedEpisode | None, situation: Situation) -> tuple[LearnedEpisode, Any]:
        state = state or LearnedEpisode()
        action = self.learner.act(situation.observation, mask=situation.mask, episode=state)
        state.observation = situation.observation
        return state, action

    def observe(self, state: LearnedEpisode, outcome: Outcome) -> None:
        assert not isinstance(outcome.reward, dict)
        # With nothing better, what followed a truncation is valued as the last state that was seen.
        seen = state.observation if outcome.truncated else None
        if outcome.inputs:
            seen = self.signature.read_observation(outcome.inputs)
        ends = outcome.terminated, outcome.truncated
        self.learner.observe(seen, outcome.reward, *ends, episode=state, action=outcome.action)

    def forget(self, state: LearnedEpisode) -> None:
        self.learner.abandon(state)

    def close(self) -> None:
        self.learner.close()
