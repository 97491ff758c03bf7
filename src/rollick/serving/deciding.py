"""A decider answers requests: it keeps episodes, asks a policy or a rule, explores, and logs."""

import contextlib
import itertools
import math
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import xxhash
from gymnasium import spaces

from rollick.datasets.decisions import have_same_terms
from rollick.errors import Refused, RunFailed
from rollick.evaluation.script import Script
from rollick.serving import protocol
from rollick.serving.choosers import Chooser, State
from rollick.serving.exploring import Explorer
from rollick.serving.log import DecisionLog, KnownIds
from rollick.serving.options import ServeOptions
from rollick.serving.protocol import Inference, Json, Outcome, Rejected, dumps
from rollick.serving.signature import Situation
from rollick.spaces import structure
from rollick.spaces.described import describe, read_member
from rollick.spaces.teams import TeamActions

MOST_RETRIED = 4096  # of the latest answers, which are kept in case a request is sent again
# What a log keeps of a policy's `about`: where it came from, and the terms of any table.
ORIGIN, TERMS = ("algorithm", "env", "step", "agent"), ("columns", "words", "choices")

Answer = tuple[bytes, int | None]  # a body, and the length of its JSON if binary tensors follow


@dataclass
class Episode:
    chooser: Chooser
    rule: Script | None
    state: State = None
    waiting: str | None = None  # the id of its latest decision, until that has an outcome
    heard_at: float = 0.0
    is_ending: bool = False  # its latest decision is its last


class Decider:
    """It is called from one thread. A request that is refused changes nothing."""

    def __init__(self, chooser: Chooser, rule: Script | None, options: ServeOptions) -> None:
        self.chooser, self.rule, self.options = chooser, rule, options
        self.explorer = Explorer(options.explore, Random(options.seed))
        self.episodes = OrderedDict[str, Episode]()  # those that remember, the longest silent first
        self.waiting: dict[str, str] = {}  # their names, by the ids of their latest decisions
        self.answers = OrderedDict[str, tuple[int, Answer]]()  # by id, with the request's hash
        self.ids, self.log = KnownIds(), None
        self._prefix, self._count = secrets.token_hex(6), itertools.count(1)
        self._rule_remembers = rule is not None and hasattr(rule.function, "reset")
        if options.log is not None:
            self.log = DecisionLog(Path(options.log).expanduser(), self._header(chooser), self.ids)

    def _header(self, chooser: Chooser) -> Json:
        signature = chooser.signature
        names = ORIGIN + TERMS if signature.is_tabular else ORIGIN
        return {
            "observation_space": describe(signature.observation_space),
            "action_space": describe(signature.action_space),
            "agents": signature.codec.agents,
            "pointer": bool(signature.codec.pointing),
            "version": chooser.version,
            "policy": {name: chooser.about[name] for name in names if name in chooser.about},
            "explore": self.options.explore,
            "shadow": self.rule and self.rule.name,
        }

    def swap(self, chooser: Chooser) -> None:
        """Decide with another policy from now on, but in episodes that the old one remembers."""
        old, new = self.chooser.signature, chooser.signature
        is_alike = old.form == new.form and have_same_terms(self.chooser.about, chooser.about)
        if not is_alike or new.needs_mask > old.needs_mask:
            raise Refused(
                "it has other inputs or outputs, which the clients would not expect. Start another "
                "server for it"
            )
        if self.log:
            self.log.describe(self._header(chooser))
        self.chooser = chooser

    def infer(self, body: bytes, json_length: int | None) -> Answer:
        request, digest = protocol.read_inference(body, json_length), xxhash.xxh3_64_intdigest(body)
        if (earlier := self.answers.get(request.id or "")) and earlier[0] == digest:
            return earlier[1]
        key, episode = self._find_episode(request)
        chooser, signature = episode.chooser, episode.chooser.signature
        protocol.check_names(request.outputs, signature.outputs, "output")
        situations = signature.read(request.inputs)
        if len(situations) > 1 and (key is not None or request.episode is not None):
            raise Refused("A request in an episode is one decision, so its batch has one row.")
        name = request.id or f"{self._prefix}-{next(self._count)}"
        records, state = [], episode.state
        for row, situation in enumerate(situations):
            record: Json = {"id": name if len(situations) == 1 else f"{name}.{row}"}
            state, decision = self._decide(episode, situation)
            records.append(record | _describe_place(request, chooser) | decision)
        columns = ([record[field] for record in records] for field in ("action", "probability"))
        outputs = signature.write(situations[0].action_space, *columns)
        answer = protocol.write_answer(request, name, chooser.version, outputs)
        if self.log:
            self.log.append(records)

        for record in records:
            self.ids.add(dumps(record["id"]))
        if request.id:
            self.answers[request.id] = digest, answer
            if len(self.answers) > MOST_RETRIED:
                self.answers.popitem(last=False)
        if key is not None:
            episode.state, episode.is_ending = state, request.ends
            self._keep(key, episode, name)
            # A learner has yet to hear the outcome.
            if request.ends and not chooser.learns:
                self._forget(key)
        return answer

    def _find_episode(self, request: Inference) -> tuple[str | None, Episode]:
        """Return the request's episode, and the name to keep it by, if anything is remembered."""
        key = request.episode or ("" if self.chooser.learns else None)
        known = None if key is None or request.starts else self.episodes.get(key)
        if known and known.chooser.learns and known.waiting:
            raise Rejected(
                409,
                f"Decision {known.waiting} has no outcome yet, and a learner needs it before its "
                "episode goes on. Send it, or give up the episode with sequence_start. Episodes "
                "that overlap each need a sequence_id.",
            )
        if known:
            known.chooser = known.chooser if known.chooser.remembers else self.chooser
            return key, known
        if not (self.chooser.remembers or self._rule_remembers):
            return None, Episode(self.chooser, self.rule)
        if key is None:
            raise Refused(
                "Each action depends on its episode so far. Name that with the parameter "
                "sequence_id, and set sequence_start at its first step. Triton's client leaves out "
                "a sequence_id of 0."
            )
        if not (request.starts or self.chooser.learns):
            raise Refused(
                f"The episode {key} is not remembered. It has ended, was silent for too long, or "
                "began before the server did. Set sequence_start, to begin it with no memory."
            )
        rule = self.rule and self.rule.for_one_seat()
        if rule:
            rule.reset()
        return key, Episode(self.chooser, rule)

    def _decide(self, episode: Episode, situation: Situation) -> tuple[State, Json]:
        chooser, fields = episode.chooser, Json(observation=situation.observation)
        if situation.mask is not None:
            fields["mask"] = situation.mask
        state, action = chooser.act(episode.state, situation)
        probability = chooser.probability
        if not (episode.rule or self.options.explore):
            return state, fields | {"action": action, "probability": probability}
        if action is not None:
            fields["policy_action"] = action
        if episode.rule:
            action = fields["rule_action"] = _ask(episode.rule, situation)
        if self.options.explore:
            # A rule is not bound by the limits of the policy that it shadows.
            reach = None if episode.rule else chooser.find_reach(episode.state, state)
            action, probability = self._explore(chooser, situation, action, reach)
        state = chooser.correct(state, action)
        return state, fields | {"action": action, "probability": probability}

    def _explore(
        self, chooser: Chooser, situation: Situation, action: Any, reach: Any
    ) -> tuple[object, float]:
        codec, space = chooser.signature.codec, situation.action_space
        if not codec.is_team:
            return self.explorer.vary(space, action, situation.mask, reach)
        layout = codec.actions
        assert isinstance(layout, TeamActions)
        masks, varied, chances = situation.mask or {}, {}, []
        if layout.same and masks:
            masks = dict.fromkeys(action, np.all(list(masks.values()), 0))
        for agent in itertools.islice(action, 1 if layout.same else None):
            own = structure.at(space, (agent,)), action[agent], masks.get(agent)
            varied[agent], chance = self.explorer.vary(*own, reach and [x[agent] for x in reach])
            chances.append(chance)
        if layout.same:
            varied = dict.fromkeys(action, *varied.values())
        return varied, math.prod(chances)

    def _keep(self, key: str, episode: Episode, decision: str) -> None:
        if self.episodes.get(key, episode) is not episode:
            self._forget(key)
        self.waiting.pop(episode.waiting or "", None)
        self.episodes[key], self.waiting[decision] = episode, key
        episode.waiting, episode.heard_at = decision, time.monotonic()
        self.episodes.move_to_end(key)
        if len(self.episodes) > self.options.max_episodes:
            self._forget(next(iter(self.episodes)))

    def _forget(self, key: str) -> None:
        episode = self.episodes.pop(key)
        if self.waiting.get(episode.waiting or "") == key:
            del self.waiting[episode.waiting or ""]
        episode.chooser.forget(episode.state)

    def forget_idle(self) -> None:
        since = time.monotonic() - self.options.idle_seconds
        while self.episodes and next(iter(self.episodes.values())).heard_at < since:
            self._forget(next(iter(self.episodes)))

    def hear(self, body: bytes) -> Json:
        """Take an outcome. It is joined to its decision when the log is read."""
        outcome = protocol.read_outcome(body)
        if not (self.log or self.chooser.learns):
            raise Refused("This server has no use for an outcome. Start it with --log FOLDER.")
        if not self.ids.may_have(dumps(outcome.id)):
            raise Rejected(404, f"No decision here has the id {outcome.id}.")
        outcome = self._check(outcome)
        episode = (
            self.episodes.get(key) if (key := self.waiting.get(outcome.id)) is not None else None
        )
        if self.log:
            self.log.append([_describe_outcome(outcome)])
        self.answers.pop(outcome.id, None)
        if key is not None and episode:
            outcome = outcome._replace(truncated=outcome.truncated or episode.is_ending)
            episode.chooser.observe(episode.state, outcome)
            if outcome.action is not None:
                episode.state = episode.chooser.correct(episode.state, outcome.action)
            del self.waiting[outcome.id]
            episode.waiting = None
            if outcome.terminated or outcome.truncated:
                self._forget(key)
        return {"id": outcome.id}

    def _check(self, outcome: Outcome) -> Outcome:
        """Return the outcome with its action in the space's own types, or refuse it."""
        signature, action = self.chooser.signature, outcome.action
        agents, space = signature.codec.agents, signature.action_space
        if isinstance(outcome.reward, dict) and not outcome.reward.keys() <= {*map(str, agents)}:
            raise Refused(
                "A reward is one number, or for a team an object with one for each agent."
            )
        if outcome.inputs and self.chooser.learns:
            signature.read_observation(outcome.inputs)
        if action is None:
            return outcome
        if agents and isinstance(action, dict):
            assert isinstance(space, spaces.Dict)
            space = spaces.Dict([pair for pair in space.items() if str(pair[0]) in action]) or space
        with contextlib.suppress(LookupError, TypeError, ValueError):
            if (member := read_member(space, action)) in space:
                return outcome._replace(action=member)
        raise Refused(f"The outcome's action is not a member of the action space, {space}.")

    def close(self) -> None:
        if self.log:
            self.log.close()


def _describe_place(request: Inference, chooser: Chooser) -> Json:
    place = {"episode": request.episode, "start": request.starts, "end": request.ends}
    given = {name: value for name, value in place.items() if value}
    return {"time": round(time.time(), 3), "version": chooser.version, **given}


def _describe_outcome(outcome: Outcome) -> Json:
    record: Json = {"outcome": outcome.id, "time": round(time.time(), 3), "reward": outcome.reward}
    record |= {name: True for name in ("terminated", "truncated") if getattr(outcome, name)}
    return record if outcome.action is None else record | {"action": outcome.action}


def _ask(rule: Script, situation: Situation) -> object:
    try:
        return rule(situation.observation, situation.mask, situation.action_space)
    except Refused as reason:
        # The request is not at fault.
        raise RunFailed(str(reason)) from None
